"""Postgres reads without locks, so another process can commit between two reads of one rule."""

import asyncio

import pytest

from midrun import MessageQueue


@pytest.mark.parametrize("how", ["transact", "read"])
async def test_a_rule_that_fails_on_a_mix_of_two_versions_runs_again(postgres_url, how):
    ours, rival = MessageQueue(store=postgres_url), MessageQueue(store=postgres_url)
    await rival.steer("contested")

    async def head(tx):
        if not tx.header.has_queued:
            return "nothing"
        await rival.drain_steering()
        return (await tx.select("queued", "steering"))[0]

    async def broken(tx):
        return (await tx.select("queued", "steering"))[0]

    run = getattr(ours._store, how)
    assert await run("default", head) == "nothing"
    with pytest.raises(IndexError):
        await run("default", broken)
    await ours.close()
    await rival.close()


async def test_a_stalled_commit_cannot_overwrite_a_session_made_anew_under_the_same_id(postgres_url):
    ours, rival = MessageQueue(store=postgres_url), MessageQueue(store=postgres_url)
    await rival.steer("old")
    seen = []

    async def stall(tx):
        seen.append((tx.header.version, tx.header.pending("follow_up")))
        if len(seen) == 1:
            assert await rival._store.delete("default")
            await rival.follow_up("new")
        tx.update(title="renamed")

    await ours._store.transact("default", stall)
    assert seen == [(1, 0), (1, 1)]
    assert [message.content for message in await rival.drain_follow_up()] == ["new"]
    await ours.close()
    await rival.close()


async def test_a_remembered_header_saves_the_read_and_is_never_trusted(postgres_url, monkeypatch):
    ours, rival = MessageQueue(2, store=postgres_url), MessageQueue(store=postgres_url)
    await ours.steer("one")
    link, reads = ours._store._link(), []
    monkeypatch.setattr(link, "header", lambda session, read=link.header: reads.append(session) or read(session))
    await ours.steer("two")
    assert not reads
    await rival.drain_steering()
    await ours.steer("three")  # The remembered header says that the queue is full.
    await ours.drain_steering()
    await ours.drain_steering()
    await rival.steer("four")
    assert [message.content for message in await ours.drain_steering()] == ["four"]  # It says that there is nothing.
    await ours.close()
    await rival.close()


async def test_the_wait_for_a_connection_does_not_count_against_a_query(postgres_url):
    queue = MessageQueue(store=postgres_url)
    await queue.steer("opens a connection")
    link = queue._store._link()
    link._address.connect_seconds, link._slots = -2, asyncio.Semaphore(0)  # The query's own limit alone holds.
    in_line = asyncio.create_task(link.fetch("depth", timeout=1))
    assert not (await asyncio.wait([in_line], timeout=1.5))[0]
    link._slots.release()
    assert (await in_line)[0][0] == 1
    await queue.close()
