"""The agent forks itself."""

import asyncio
from decimal import Decimal

import pytest
from pydantic_ai.messages import RetryPromptPart, ToolReturnPart

from midrun import Forks, InvalidMessageError, Schedules, Session, SessionPool, Teams, events
from tests.branches.agents import DEPLOY, SPAWN, WAIT, do, obey, tell, worker
from tests.branches.folders import put, texts
from tests.support.scripted import Gate, Script, call, next_event, user_texts

pytestmark = pytest.mark.filterwarnings("error:A `cost_limit` is set")  # A scripted model has no price.


def fork_run(**steers):
    specs = [{"label": k, **(v if isinstance(v, dict) else {"steer": v})} for k, v in steers.items()]
    return "fork_run", {"specs": specs}


def select(action, **options):
    return "merge_or_select", {"action": action, **options}


async def results(session):
    parts = [part for message in await session.history() for part in message.parts]
    return [part.content for part in parts if isinstance(part, ToolReturnPart | RetryPromptPart)]


async def test_the_agent_looks_at_its_branches_and_picks_one(open_pool, store_url, folder):
    session = (await open_pool(worker(folder, Forks()), store_url, concurrency=1)).session("s")
    start = fork_run(x=do("echo x >> a"), y=do("echo y >> a"))
    looks = [("inspect_branches", {"wait": True}), ("diff_branches", {"path": "a"}), ("fork_cost", {})]
    await tell(session, do("echo 0 > a", start, *looks, select("pick:y")))
    _, _, states, diffs, costs, merged = await results(session)
    assert (states["x"]["state"], states["x"]["files"], diffs["x"][-6:]) == ("finished", ["modified a"], " 0\n+x\n")
    assert (costs["branches"]["y"]["requests"], costs["usd_left"]) == (2, 0)
    assert (merged["merged"], merged["answer"], texts(folder)) == ("y", "did 1", {"a": "0\ny\n"})
    assert [each.merged for each in await session.forks()] == [False, True]
    await session.rewind(1)
    assert texts(folder) == {}


async def test_a_test_command_or_a_judge_picks(open_pool, folder):
    judge = Script(call("final_result", label="bad", reason="?"), call("final_result", label="long", reason="fuller"))
    session = (await open_pool(worker(folder, Forks(test_command="grep -q ok a", judge=judge)))).session("s")
    start = fork_run(bad=do("echo no > a"), long=do("echo ok ok ok > a"), short=do("echo ok > a"))
    await tell(session, do(start, select("test")))
    assert texts(folder) == {"a": "ok\n"}
    await tell(session, do(start, select("auto")))
    assert (texts(folder), (await results(session))[-1]["why"]) == ({"a": "ok ok ok\n"}, "fuller")
    await tell(session, do(fork_run(bad=do("echo no > a")), select("test"), select("abort")))
    assert "no branch succeeded" in (await results(session))[-2]
    assert texts(folder) == {"a": "ok ok ok\n"}


async def test_branches_outlive_their_worker_can_be_steered_and_wake_the_agent_once(database_url, folder):
    gate = Gate()
    async with SessionPool(worker(folder, Forks(), gate=gate), store=database_url) as pool:
        await tell(pool.session("s"), do(fork_run(x=do(WAIT))))
        await gate.arrival()
    async with SessionPool(worker(folder, Forks()), store=database_url, concurrency=0) as pool:
        [branch] = await pool.session("s").forks()
        await pool.session(branch.id).send(do("echo steered > a"), mode="steer")
    async with SessionPool(worker(folder, Forks()), store=database_url) as pool:
        session = pool.session("s")
        await next_event(session.events(0), events.TurnEnded, turn=2)
        await tell(session, do(select("pick:x")))
        assert texts(folder) == {"a": "steered\n"}
        assert sum("have all finished" in text for text in user_texts(await session.history())) == 1


async def test_waiting_for_forks_lasts_until_the_agent_has_heard_of_them(store_url, folder):
    gate = Gate()
    async with Session(worker(folder, Forks(), gate=gate), store=store_url) as session:
        await session.send(do(fork_run(slow=do(WAIT), asking=do(DEPLOY))))
        waiting = asyncio.create_task(session.wait_forks())
        await gate.arrival()
        await session.wait_idle()
        assert not waiting.done()
        gate.open()
        await waiting
        assert "asking wait for the user" in user_texts(await session.history())[-1]
        assert (await session.status()).state == "idle"


async def test_a_conflict_and_a_branch_that_waits_for_the_user_merge_nothing(open_pool, folder):
    pool = await open_pool(worker(folder, Forks()))
    session = pool.session("s")
    await tell(session, do(fork_run(x=do("echo x > a", DEPLOY)), select("pick:x")))
    assert "waits for the user" in (await results(session))[-1]
    await next_event(session.events(0), events.TurnEnded, turn=2)
    put(folder, {"a": "mine"})
    [branch] = await session.forks()
    await pool.session(branch.id).approve(branch.status.approvals[0].id)
    await next_event(session.events(0), events.TurnEnded, turn=3)
    await tell(session, do(select("pick:x")))
    assert ("a: added both" in (await results(session))[-1], texts(folder)) == (True, {"a": "mine"})


@pytest.mark.parametrize("how", ["terminate", "stop"])
async def test_a_branch_is_stopped_by_the_agent_or_with_it(open_pool, folder, how):
    gate = Gate()
    pool = await open_pool(worker(folder, Forks(), gate=gate))
    session = pool.session("s")
    listener = session.events(0)
    await tell(session, do(fork_run(x=do(WAIT))))
    await gate.arrival()
    branch = pool.session((await next_event(listener, events.Forked)).fork)
    await (session.stop() if how == "stop" else tell(session, do(("terminate_branch", {"label": "x"}))))
    assert (await next_event(branch.events(0), events.TurnEnded)).outcome == "stopped"


@pytest.mark.parametrize(
    ("limits", "start", "refusal"),
    [
        ({"max_branches": 1}, fork_run(x="a", y="b"), "From 1 to 1"),
        ({"max_total": 1}, fork_run(x="a", y="b"), "1 branches in all"),
        ({"budget": 1}, fork_run(x={"steer": "a", "budget_usd": 1}, y="b"), "Only $1.00"),
        ({}, fork_run(x={"steer": "a", "model": "openai:gpt-5"}), "none is offered"),
        ({}, select("pick:x"), "No branch is open"),
    ],
)
async def test_what_is_past_a_cap_is_refused(open_pool, folder, limits, start, refusal):
    session = (await open_pool(worker(folder, Forks(**limits)))).session("s")
    await tell(session, do(start))
    assert (refusal in (await results(session))[0], await session.forks()) == (True, [])


async def test_depth_and_requests_are_capped(open_pool, folder):
    pool = await open_pool(worker(folder, Forks(max_requests=3)))
    session = pool.session("s")
    start = fork_run(deep=do(fork_run(z="more")), long=do(*["true"] * 9))
    await tell(session, do(start, ("inspect_branches", {"wait": True}), select("abort")))
    states = (await results(session))[1]
    assert "may not fork again" in (await results(pool.session(states["deep"]["session"])))[0]
    assert (states["long"]["state"], states["long"]["requests"]) == ("failed", 3)
    with pytest.raises(InvalidMessageError):
        Forks(budget=0)


async def test_a_branch_fails_when_it_has_spent_its_budget(open_pool, folder):
    class Priced(Script):
        async def request(self, *args):
            response = await super().request(*args)
            response.usage.cost = Decimal("0.4")
            return response

    model = Priced(then=obey)
    model.stream_function = None
    session = (await open_pool(worker(folder, Forks(budget=1), model=model))).session("s")
    await tell(session, do(fork_run(x=do(*["true"] * 9)), ("inspect_branches", {"wait": True}), select("abort")))
    state = (await results(session))[1]["x"]
    assert (state["state"], state["requests"]) == ("failed", 3)
    await tell(session, do(fork_run(y="more")))
    assert "Only $0.00" in (await results(session))[-1]


async def test_outside_a_session_the_tools_say_so(folder):
    result = await asyncio.wait_for(worker(folder, Forks()).run(do(fork_run(x="a"))), 30)
    assert "only in a Session" in result.all_messages()[2].parts[0].content


async def test_a_branch_cannot_spend_past_its_budget_through_a_team(open_pool, folder):
    pool = await open_pool(worker(folder, Forks(), Teams()))
    await tell(pool.session("s"), do(fork_run(x=do(SPAWN)), ("inspect_branches", {"wait": True})))
    branch = pool.session((await pool.session("s").forks())[0].id)
    assert "a branch cannot lead a team" in (await results(branch))[-1] and await branch.team() is None


async def test_a_branch_that_is_dropped_leaves_no_schedule(open_pool, folder):
    pool = await open_pool(worker(folder, Forks(), Schedules()))
    timer = "schedule_timer", {"prompt": "again", "interval_seconds": 3_600}
    await tell(pool.session("s"), do(fork_run(x=do(timer)), select("pick:x")))
    listener = pool.session((await pool.session("s").forks())[0].id).events(0)
    assert [(await next_event(listener, events.ScheduleChanged)).state for _ in "12"] == ["waiting", "cancelled"]
