"""Owners cannot be mixed up, have caps, and can be erased."""

import asyncio
import inspect
import os
from pathlib import Path

import pytest
from pydantic_ai import BinaryContent

from midrun import (
    ForbiddenError,
    LimitError,
    OwnerLimits,
    Session,
    SessionAPI,
    SessionPool,
    SessionStateError,
    connect,
    create_deep_agent,
)
from tests.support.scripted import Gate, Script, agent_with, answer, call

ARGUMENTS = {"content": "x", "text": "x", "question": "x", "command": "true", "checkpoint": 1}


async def test_every_method_of_anothers_handle_raises_and_changes_nothing(store_url):
    async with SessionPool(agent_with(Script()), store=store_url) as pool:
        await answer(bobs := pool.session("c", owner="bob"))
        before, alices = await bobs.wait_idle(), pool.session("c", owner="alice")
        names = [name for name, _ in inspect.getmembers(SessionAPI, inspect.iscoroutinefunction)]
        methods = [getattr(alices, name) for name in names if not name.startswith("_")]
        methods += [alices.queue.steer, alices.queue.follow_up, alices.queue.pending, alices.queue.hold]
        for method in methods:
            needed = [p.name for p in inspect.signature(method).parameters.values() if p.default is p.empty]
            arguments = [
                ARGUMENTS.get(name, "0") for name in needed if name not in ("changes", "choices", "timing", "options")
            ]
            options = {"schedule": {"after": 60}, "change": {"text": "x"}}.get(method.__name__, {})
            with pytest.raises(ForbiddenError, match="does not belong to 'alice'"):
                await method(*arguments, **options)
        with pytest.raises(ForbiddenError):
            await anext(alices.events(0))
        with pytest.raises(ForbiddenError):
            await asyncio.to_thread(alices.queue.steer_sync, "x")
        assert len(methods) > 30 and await bobs.status() == before


@pytest.mark.parametrize("first_use", ["queue", "configure", "schedule"])
async def test_whatever_creates_a_session_gives_it_its_owner(first_use):
    async with SessionPool(agent_with(Script())) as pool:
        session = pool.session("d", owner="alice")
        uses = {"queue": session.queue.follow_up, "schedule": lambda text: session.schedule(text, after=60)}
        await uses.get(first_use, lambda _: session.configure(budget=1))("go")
        assert (await pool.session("d").status()).owner == "alice"
        with pytest.raises(ForbiddenError):
            await pool.session("d", owner="bob").send("mine")


async def test_a_session_that_has_no_owner_is_not_adopted():
    async with SessionPool(agent_with(Script())) as pool:
        await answer(pool.session("internal"))
        with pytest.raises(ForbiddenError):
            await pool.session("internal", owner="alice").history()


async def test_each_cap_counts_all_of_an_owners_sessions_and_no_one_elses(store_url):
    limits = OwnerLimits(sessions=2, schedules=2, monitors=1)
    async with SessionPool(agent_with(Script()), store=store_url, owner_limits=limits) as pool:
        first, second, third = (pool.session(id, owner="alice") for id in "abc")
        for session in (first, second):
            await answer(session)
            await session.schedule("tick", every=3600, key="tick")
        await first.schedule("tick", every=3600, key="tick")
        await first.start_monitor("sleep 60")
        for refused, what in [
            (third.send("go"), "2 sessions"),
            (first.fork(files=False), "2 sessions"),
            (second.schedule("tock", every=1), "2 schedules"),
            (second.start_monitor("true"), "1 monitors"),
        ]:
            with pytest.raises(LimitError, match=f"'alice' may have {what} at most"):
                await refused
        await pool.session("c", owner="bob").schedule("tick", every=3600)
        assert {each.id for each in await pool.sessions(owner="alice")} == {"a", "b"}


async def test_a_burst_of_requests_cannot_pass_a_cap(store_url):
    async def accepted(requests):
        results = await asyncio.gather(*requests, return_exceptions=True)
        assert all(isinstance(each, LimitError) for each in results if isinstance(each, Exception))
        return sum(not isinstance(each, Exception) for each in results)

    limits = OwnerLimits(sessions=3, schedules=4, monitors=2)
    async with SessionPool(agent_with(Script(then="done")), store=store_url, owner_limits=limits) as pool:
        assert await accepted(pool.session(f"a{n}", owner="alice").send("go") for n in range(20)) == 3
        await answer(bobs := pool.session("b", owner="bob"))
        assert await accepted(bobs.schedule(f"tick {n}", after=3600) for n in range(20)) == 4
        assert await accepted(bobs.start_monitor("sleep 60", label=f"m{n}") for n in range(8)) == 2
        assert await accepted(bobs.fork(files=False) for _ in range(8)) == 2


async def test_a_session_with_no_owner_has_a_cap_on_schedules_too():
    async with Session(agent_with(Script())) as session:
        for _ in range(100):
            await session.schedule("tick", after=3600)
        with pytest.raises(LimitError, match="100 schedules wait"):
            await session.schedule("tick", after=3600)


async def test_a_schedule_has_a_destination_and_its_key_replaces_it():
    replies = asyncio.Queue()
    async with SessionPool(agent_with(Script()), destinations={"mail": replies.put}) as pool:
        session = pool.session("s")
        await session.schedule("report", cron="0 9 * * *", key="daily")
        await session.schedule("report", cron="0 17 * * *", key="daily")
        assert [each.cron for each in await session.schedules()] == ["0 17 * * *"]
        await session.schedule("now", after=0, reply_to={"to": "mail"})
        assert (await replies.get()).output == "done"


def files_with(marker, *folders):
    found = (file for folder in folders for file in Path(folder).rglob("*") if file.is_file())
    return [file for file in found if marker in file.read_bytes()]


async def test_after_an_erase_no_file_holds_the_owners_marker_and_the_space_is_back(tmp_path):
    marker, project, state = b"alices-own-marker", tmp_path / "project", tmp_path / "state"
    project.mkdir()
    database = state / "sessions.db"
    members = [{"name": "ann", "role": "helper", "instructions": marker.decode()}]
    model = Script(
        call("write_file", path="notes.txt", content=marker.decode()),
        call("shell", command="cat notes.txt"),
        call("spawn_team", team_name="crew", members=members),
    )
    agent = create_deep_agent(model, workspace=project, allow_writes=True, allow_commands=True, include_teams=True)
    async with SessionPool(agent, store=f"sqlite:///{database}") as pool:
        alices = pool.session("a", owner="alice")
        await answer(alices, [marker.decode(), BinaryContent(os.urandom(1_000_000), media_type="image/png")])
        await alices.wait_team()
        await (await alices.fork(send=marker.decode())).wait_idle()
        await pool.tokens.create("alice", scopes=["chat"])
        (project / "notes.txt").unlink()
        await answer(pool.session("b", owner="bob"), "bob's")
        model.steps.append(writing := Gate())
        await alices.send(marker.decode())
        await writing.arrival()
        places = state, os.environ["XDG_STATE_HOME"]
        assert files_with(marker, *places)
        before = sum(file.stat().st_size for file in state.glob("sessions.db*") if file.is_file())

        assert await pool.erase(owner="alice") == 3
        assert not files_with(marker, *places)
        assert sum(file.stat().st_size for file in state.glob("sessions.db*") if file.is_file()) < before - 1_000_000
        assert [each.id for each in await pool.sessions()] == ["b"] and not await pool.tokens.all()
        assert (await answer(pool.session("b", owner="bob"))).outcome == "answered"


async def test_an_erase_says_what_is_still_open(database_url, monkeypatch):
    async with connect(database_url) as sessions:
        for id in "ab":
            await sessions.session(id, owner="alice").send("go")
        monkeypatch.setattr(sessions._home.store, "lease", 0.1)
        async with Session(agent_with(Script()), store=database_url, id="a"):
            with pytest.raises(SessionStateError, match="session a is still open"):
                await sessions.erase(owner="alice")
        assert await sessions.erase(owner="alice") == 1 and (await sessions.census()).sessions["idle"] == 0
