"""Each fault that the simulation has found, with no simulation."""

import asyncio

from pydantic_ai.capabilities import AbstractCapability, CompactionResult
from pydantic_ai.messages import CompactionPart, ModelRequest

from midrun import Session, SessionPool, StoreError, Teams
from midrun.features.teams import limits
from tests.support.scripted import Gate, Script, agent_with, call, outline, user_texts


async def say(session, *texts):
    for text in texts:
        await session.send(text)
        await session.wait_idle()


async def test_a_worker_that_stalled_through_a_stop_cannot_go_on_with_the_turn():
    gate = Gate("too late")
    async with SessionPool(agent_with(Script(gate))) as pool:
        session = pool.session("s")
        await session.send("once")
        await gate.arrival()
        pool._store.leases.clear()
        await session.stop()
        await session.resume()
        gate.open()
        await session.wait_idle()
        assert outline(await session.history()) == ["user: once", "text: done"]


async def test_a_compaction_that_is_under_way_does_not_undo_a_rewind():
    gate = Gate()

    class Slow(AbstractCapability):
        async def compact_history(self, ctx, request):
            await gate()
            part = CompactionPart(" ".join(user_texts(request.messages)))
            return CompactionResult(messages=[ModelRequest([part]), request.messages[-1]], part=part, handler="slow")

    async with Session(agent_with(Script(), capabilities=[Slow()])) as session:
        await say(session, "kept", "regretted")
        await session.compact(wait=False)
        await gate.arrival()
        await session.rewind(2)
        gate.open()
        await session.wait_idle()
        assert outline(await session.history()) == ["compaction: kept"]


async def test_a_rewind_into_the_middle_of_a_request_leaves_the_full_history_in_order():
    async with Session(agent_with(Script("both"))) as session:
        await session.send("one")
        await session.send("two", mode="steer")
        await session.wait_idle()
        await session.rewind(2)
        await say(session, "three")
        assert outline(await session.history()) == ["user: one", "user: three", "text: done"]
        full = ["user: one", "user: [steering] two", "text: both", "user: three", "text: done"]
        assert outline(await session.history(full=True)) == full


async def test_merging_a_fork_that_left_out_an_open_call_keeps_that_call_in_the_full_history():
    gate = Gate()
    async with SessionPool(agent_with(Script(call("wait")), {"wait": gate})) as pool:
        session = pool.session("s")
        await session.send("begin")
        await gate.arrival()
        fork = await session.fork(send="aside")
        await fork.wait_idle()
        gate.open()
        await session.wait_idle()
        before = outline(await session.history(full=True))
        await session.merge(fork.id, conversation=True)
        assert outline(await session.history(full=True))[: len(before)] == before


async def test_a_read_that_fails_between_steps_leaves_the_turn_to_go_on():
    failures = [StoreError("the database cannot be reached")]

    class Reading(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            if failures:
                raise failures.pop()
            return request_context

    async with Session(agent_with(Script(), capabilities=[Reading()])) as session:
        ended = await session.wait_answer((await session.send("hello")).id)
        assert ended and ended.outcome == "answered" and not failures


async def test_a_tool_that_cannot_reach_some_store_fails_the_turn():
    async def other_store():
        raise StoreError("another database cannot be reached")

    async with Session(agent_with(Script(call("look")), {"look": other_store})) as session:
        assert (await session.wait_answer((await session.send("hello")).id)).outcome == "failed"


async def test_a_lone_session_still_runs_a_member_of_a_team_that_it_has_dissolved():
    script = Script(call("spawn_team", team_name="t", members=[{"name": "ann"}]))
    async with Session(agent_with(script, capabilities=[Teams()])) as lead:
        await say(lead, "start")
        ann = lead.teammate((await lead.wait_team()).members[0].session)
        await lead.dissolve_team()
        async with asyncio.timeout(30):
            while (await lead.status()).owed:
                await asyncio.sleep(0.01)
            await say(ann, "what did you find?")
        assert outline(await ann.history()) == ["user: what did you find?", "text: done"]


async def test_a_limit_whose_notice_cannot_be_saved_is_still_only_a_refusal(monkeypatch):
    async def lost(tx, text):
        raise StoreError("the commit was lost")

    monkeypatch.setattr(limits, "announce", lost)
    script = Script(call("spawn_team", team_name="t", members=[{"name": "ann"}, {"name": "bo"}]))
    async with Session(agent_with(script, capabilities=[Teams(max_members=1)])) as lead:
        assert (await lead.wait_answer((await lead.send("start")).id)).outcome == "answered"
        assert "the member limit was reached" in str(await lead.history())


async def test_a_message_that_a_cancel_took_back_is_told_so_though_a_stop_ends_the_turn():
    gate, replies = Gate(), asyncio.Queue()
    async with SessionPool(agent_with(Script(gate)), destinations={"desk": replies.put}) as pool:
        session = pool.session("s")
        message = await session.send("never mind", reply_to={"to": "desk"})
        await gate.arrival()
        await asyncio.gather(session.cancel(), session.stop())
        assert (await session.queue.get(message.id)).state == "withdrawn"
        assert (await replies.get()).outcome == "cancelled"
