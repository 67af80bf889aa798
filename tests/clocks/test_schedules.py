import re
import sys
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from midrun import InvalidMessageError, NotFoundError, Schedules, Session, SessionPool, SessionStateError
from midrun.events import ScheduleChanged, TurnEnded
from midrun.features.schedules import data as model_schedule
from midrun.features.schedules import rules as schedules
from midrun.features.schedules import times
from midrun.features.schedules.data import new_schedule
from midrun.features.schedules.effects import CARRIERS
from midrun.kernel.rules import turns
from midrun.runtime import courier
from tests.clocks.helpers import results, until
from tests.support.scripted import Gate, Script, agent_with, call, next_event


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture
def clock(monkeypatch):
    """The schedules' own clock. It is so far ahead that no worker fires anything: `run_to` does."""

    async def run_to(session, moment):
        async def fire(tx):
            for effect in await tx.effects():
                if effect.state == "pending" and effect.due <= clock.now:
                    schedules.effects.mark_sent(tx, effect)
                    await schedules.fire(tx, effect)

        clock.now = at(moment) if isinstance(moment, str) else moment
        await session._store.transact(session.id, fire)

    clock = SimpleNamespace(now=at("2080-01-01T00:00:30Z"), time=lambda: clock.now, run_to=run_to)
    monkeypatch.setattr(schedules, "time", clock)
    monkeypatch.setattr(model_schedule, "time", clock)
    return clock


async def test_an_agent_wakes_itself(open_session):
    model = Script(call("schedule_timer", prompt="check the build", delay_seconds=0.2), "later")
    session = await open_session(agent_with(model, capabilities=[Schedules()]))
    listener = session.events()
    await session.send("go")
    await next_event(listener, TurnEnded, turn=2)
    assert model.seen[-1][0] == "go" and model.seen[-1][1].endswith("via schedule] check the build")
    assert await session.schedules() == [] and (await session.status()).owed == 0


async def test_an_agent_lists_and_cancels_and_is_told_what_is_wrong():
    def cancel(messages):
        return call("cancel_timer", timer_id=results(model)[0].split()[3].rstrip(":"))

    model = Script(
        [call("schedule_timer", prompt=text, cron="0 9 * * *") for text in ("stand-up", "past the limit")],
        call("list_timers"),
        cancel,
        call("cancel_timer", timer_id="nothing"),
        call("schedule_timer", prompt="x", at="2024-01-01T09:00"),
        call("schedule_timer", prompt="x", delay_seconds=-1),
        call("schedule_timer", prompt="x", cron="every day"),
    )
    async with Session(agent_with(model, capabilities=[Schedules(timezone="asia/tokyo", limit=1)])) as session:
        await session.wait_answer((await session.send("go")).id)
        assert await session.schedules() == []
    said = [part.content for each in model.requests[-1] for part in each.parts if part.part_kind == "tool-return"]
    expected = ["09:00:00 Asia/Tokyo", "the limit", "Tokyo  stand-up", "Cancelled", "'nothing'", "passed. It is 20"]
    for part, text in zip([*expected, "delay_seconds must", "'every day' is refused"], said, strict=True):
        assert part in text


async def test_each_fires_once_among_workers_and_wakes_a_session_that_no_one_has_open(database_url):
    async with SessionPool(store=database_url, concurrency=0) as front:
        for number in range(12):
            await front.session(f"s{number}", owner="ann").schedule(f"m{number}", after=1, max_fires=2, every=1)
    agent = agent_with(model := Script())
    async with SessionPool(agent, store=database_url) as one, SessionPool(agent, store=database_url):
        for number in range(12):
            session = one.session(f"s{number}")
            await next_event(session.events(0), ScheduleChanged, state="done")
            status = await session.wait_idle()
            assert (status.turn, status.owner, status.title, status.owed) == (2, "ann", f"m{number}", 0)
    assert sorted(seen[-1].split("] ")[1].split()[0] for seen in model.seen) == sorted(
        [f"m{number}" for number in range(12)] * 2
    )


async def test_a_key_makes_one_schedule_before_and_after_it_fires(open_session):
    session = await open_session(model := Script())
    first = await session.schedule("later", after=3600, key="k")
    assert await session.schedule("later", after=3600, key="k") == first
    assert (await session.cancel_schedule(first.id)).state == "cancelled"
    with pytest.raises(NotFoundError):
        await session.cancel_schedule(first.id)
    await session.schedule("now", after=0, key="k", metadata={"ticket": 7, "source": "local"})
    await until(lambda: model.requests)
    again = await session.schedule("now", after=0, key="k", metadata={"ticket": 7, "source": "local"})
    await session.wait_idle()
    assert (again.state, again.fired, model.seen) == ("done", 1, [["[via schedule] now"]])


async def test_a_worker_that_was_slow_to_fire_does_not_fire_a_replacement_early(clock):
    async with SessionPool(concurrency=0) as pool:
        first = await (session := pool.session("s")).schedule("old", after=0, key="k")
        (stale,) = await session.outbox()
        await session.cancel_schedule(first.id)
        second = await session.schedule("new", after=60, key="k")
        await session._store.transact("s", courier._settle, CARRIERS[schedules.KIND], stale)
        assert await session.schedules() == [second] and not await session.queue.pending()
        await clock.run_to(session, second.due)
        assert [each.content for each in await session.queue.pending()] == ["new"]


async def test_after_downtime_one_message_says_how_many_were_missed(open_session, clock):
    session = await open_session(model := Script())
    await session.schedule("report", cron="@hourly")
    await clock.run_to(session, "2080-01-01T04:10Z")
    await session.wait_idle()
    note = "(This is late: it was due at 2080-01-01 01:00:00 UTC. 3 other times were missed.)"
    assert model.seen == [[f"[via schedule] report\n  {note}"]]
    await clock.run_to(session, "2080-01-01T05:00Z")
    await session.wait_idle()
    assert model.seen[-1][-1] == "[via schedule] report"


async def test_years_of_downtime_are_not_counted_one_by_one(clock):
    async with SessionPool(concurrency=0) as pool:
        await (session := pool.session("s")).schedule("tick", cron="* * * * *")
        await clock.run_to(session, "2090-01-01T00:00Z")
        assert "At least 10,000 other times" in (await session.queue.pending())[0].content
        assert (await session.schedules())[0].due == at("2090-01-01T00:01Z")


async def test_a_slow_turn_does_not_pile_them_up(open_session, clock):
    model = Script(call("slow"), "done", answering := Gate())
    session = await open_session(model, {"slow": (working := Gate())})
    await session.send("go")
    await working.arrival()
    await session.schedule("tick", every=10)
    for _ in range(5):
        await clock.run_to(session, clock.now + 10)
    assert [each.content for each in await session.queue.pending()] == ["tick\n(4 other times were missed.)"]
    working.open()
    await answering.arrival()
    await clock.run_to(session, clock.now + 10)
    answering.open()
    assert (await session.wait_idle()).turn == 2
    await clock.run_to(session, clock.now + 10)
    await session.wait_idle()
    assert model.seen[-1][-1] == "[via schedule] tick\n  (1 other time was missed.)"


async def test_behind_a_long_wait_it_commits_once_a_minute_and_is_on_time_afterwards(open_session, clock):
    model = Script(call("slow"))
    session = await open_session(model, {"slow": (working := Gate())})
    await session.send("go")
    await working.arrival()
    await session.schedule("tick", every=1)
    before = len(await session.outbox())
    for _ in range(150):
        await clock.run_to(session, clock.now + 1)
    assert len(await session.outbox()) - before == 1 + schedules.MISSED_BEFORE_RESTING + 2
    working.open()
    assert (await session.wait_idle()).turn == 2
    assert (await session.schedules())[0].due == clock.now + 1
    await clock.run_to(session, clock.now + 1)
    await session.wait_idle()
    told = [int(re.search(r"(\d+) other times", text)[1]) for text in model.seen[-1][1:]]
    assert len(told) == 2 and len(told) + sum(told) == 151


async def test_one_failed_turn_does_not_end_a_schedule(clock):
    async with Session(agent_with(model := Script(RuntimeError("down")))) as session:
        await session.schedule("tick", every=10)
        for _ in range(2):
            await clock.run_to(session, clock.now + 10)
            status = await session.wait_idle()
    assert (status.turn, status.error, status.held) == (2, None, 0)
    assert model.seen[-1][-1] == "[via schedule] tick\n  (1 other time was missed.)"


async def test_it_steers_if_asked_even_a_full_queue_and_cancelling_takes_its_message_back(clock):
    async with SessionPool(concurrency=0, max_pending=1) as pool:
        await (session := pool.session("s")).send("first", mode="steer")
        schedule = await session.schedule("tick", every=10, mode="steer", metadata={"ticket": 7})
        await clock.run_to(session, clock.now + 10)
        message = (await session.queue.pending())[1]
        assert (message.priority, message.speaker, message.metadata["ticket"]) == ("steering", "outside", 7)
        await session.cancel_schedule(schedule.id)
        assert len(await session.queue.pending()) == 1 and (await session.status()).owed == 0


async def test_it_does_not_end_a_paused_turn(clock):
    async with SessionPool(concurrency=0) as pool:
        await (session := pool.session("s")).send("unfinished")
        await session._store.transact("s", turns.begin, False)
        await session._store.transact("s", turns.pause)
        await session.schedule("tick", every=10)
        for _ in range(2):
            await clock.run_to(session, clock.now + 10)
        status = await session.status()
        assert (status.state, status.held) == ("paused", 1)


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Warsaw", "Europe/London", "Australia/Lord_Howe"])
@pytest.mark.parametrize("cron", ["30 1 * * *", "30 2 * * *"])
@pytest.mark.parametrize("month", [3, 10])
async def test_a_daily_time_fires_once_a_day_across_both_clock_changes(zone, cron, month, clock):
    first, days = datetime(2080, month, 1, tzinfo=ZoneInfo(zone)), []
    clock.now = first.timestamp()
    assert first.utcoffset() != (first + timedelta(days=40)).utcoffset()
    async with SessionPool(concurrency=0) as pool:
        await (session := pool.session("s")).schedule("daily", cron=cron, timezone=zone)
        for _ in range(40):
            due = (await session.schedules())[0].due
            await clock.run_to(session, due + 0.01)
            (message,) = await session.queue.drain_follow_up()
            assert message.content == "daily"
            days.append(datetime.fromtimestamp(due, ZoneInfo(zone)).date())
    assert days == [first.date() + timedelta(days=number) for number in range(40)]


def test_the_hour_that_the_clocks_repeat():
    second_pass = at("2030-11-03T01:10-05:00")
    assert next(times.cron_times("30 1 * * *", "America/New_York", second_pass)) == at("2030-11-04T01:30-05:00")
    hourly = times.cron_times("0 * * * *", "America/New_York", at("2030-11-03T00:30-04:00"))
    assert [next(hourly) - at("2030-11-03T01:00-04:00") for _ in range(3)] == [0, 3600, 7200]


@pytest.mark.parametrize(
    ("timing", "due"),
    [
        ({"at": " 2080-06-01t09:00z\r\n"}, "2080-06-01T09:00Z"),
        ({"at": "2080-06-01 09:00", "timezone": "america/new york"}, "2080-06-01T09:00-04:00"),
        ({"at": datetime(2080, 6, 1, 9, tzinfo=UTC), "timezone": "Asia/Tokyo"}, "2080-06-01T09:00Z"),
        ({"at": "9:00", "timezone": "Asia/Tokyo"}, "2080-01-02T09:00+09:00"),
        ({"at": "09:01", "timezone": "Asia/Tokyo"}, "2080-01-01T09:01+09:00"),
        ({"at": at("2080-06-01T09:00Z"), "every": 60}, "2080-06-01T09:00Z"),
        ({"cron": " 0\t9 * *  Tue\r\n"}, "2080-01-02T09:00Z"),
        ({"cron": "@Daily", "timezone": "utc"}, "2080-01-02T00:00Z"),
    ],
)
def test_times_as_people_write_them(timing, due, clock):
    assert new_schedule("x", **timing).due == at(due)


@pytest.mark.parametrize(
    ("timing", "problem"),
    [
        ({}, "give one of"),
        ({"after": 1, "cron": "@daily"}, "give one of"),
        ({"every": 5, "cron": "@daily"}, "give one of"),
        ({"cron": "61 * * * *"}, r"'61 \* \* \* \*' is refused: bad minute"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 */20 2 1#5"}, "no date matches"),
        ({"cron": "0 0 9 * * *"}, "five fields"),
        ({"cron": "@daily", "timezone": "Mars/Olympus"}, "unknown time zone 'Mars/Olympus'"),
        ({"after": 1, "timezone": "Europe"}, "unknown time zone"),
        ({"at": "2080-01-01T09:00"}, "has no zone"),
        ({"at": "tomorrow"}, "'tomorrow' is not a time"),
        ({"at": "25:00", "timezone": "UTC"}, "is not a time"),
        ({"at": "0001-01-01T00:00+14:00"}, "last 10 years"),
        ({"at": time.time() * 1000}, "Unix seconds"),
        ({"after": float("nan")}, "after must"),
        ({"after": True}, "after must"),
        ({"every": 0.1}, "every must"),
        ({"after": 1, "max_fires": 2}, "needs cron or every"),
        ({"after": 1, "mode": "now"}, "unknown mode"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_one_is_refused_by_name(timing, problem):
    with pytest.raises(InvalidMessageError, match=problem):
        new_schedule("x", **timing)


async def test_a_worker_without_the_extra_says_so_and_leaves_the_schedule_to_fire_later(monkeypatch, clock):
    async with SessionPool(concurrency=0) as pool:
        clock.now = time.time() - 3600
        await (session := pool.session("s")).schedule("tick", cron="@hourly")
        clock.now += 3600
        with monkeypatch.context() as without:
            without.setitem(sys.modules, "cronsim", None)

            async def stuck():
                return [each for each in await session.outbox() if each.stuck]

            (effect,) = await until(stuck)
            assert "midrun[cron]" in effect.error
            with pytest.raises(SessionStateError, match="midrun schedule cancel"):
                await session.drop_effect(effect.id)
        assert (await until(session.queue.pending))[0].content.startswith("tick")


def test_only_cron_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cronsim", None)
    assert new_schedule("x", every=60).every == 60
    with pytest.raises(ImportError, match=r"midrun\[cron\]"):
        new_schedule("x", cron="@daily")
