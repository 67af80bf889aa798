import asyncio

import pytest
from pydantic_ai import RunContext
from pydantic_ai.messages import ToolReturnPart

from midrun import DeepAgentDeps, MessageQueue, Session, create_deep_agent, events, run_with_queue
from tests.support.scripted import Gate, Script, call, next_event, user_texts


def results(history):
    return {p.tool_name: p for message in history for p in message.parts if isinstance(p, ToolReturnPart)}


def family(parent, child):
    """One model for both, as when the agent delegates to itself."""

    async def route(messages):
        model = child if user_texts(messages)[0].startswith("child") else parent
        return [part async for part in model._parts(messages)]

    return Script(then=route)


def delegate(task="child task", **options):
    return call("delegate_task", agent_name="self", task=task, **options)


@pytest.mark.parametrize(
    ("options", "made"),
    [
        ({}, []),
        ({"allow_writes": True}, ["written"]),
        ({"allow_commands": True}, ["ran"]),
        ({"approve": lambda call: call.tool_name == "shell"}, ["ran"]),
        ({"approve": lambda call: asyncio.sleep(0, True)}, ["ran", "written"]),
        ({"approve": lambda call: "no"}, []),
    ],
)
async def test_it_reads_freely_and_needs_leave_for_the_rest(tmp_path, options, made):
    (tmp_path / "notes.txt").write_text("a needle")
    model = Script(
        [call("read_file", path="notes.txt"), call("grep", pattern="needle")],
        [call("write_file", path="written", content="x"), call("shell", command="touch ran")],
    )
    result = await create_deep_agent(model, workspace=tmp_path, **options).run("go", deps=DeepAgentDeps())
    assert "a needle" in results(result.all_messages())["read_file"].content
    assert "notes.txt" in results(result.all_messages())["grep"].content
    assert [name for name in ("ran", "written") if (tmp_path / name).exists()] == made


@pytest.mark.parametrize("isolated", [False, True])
async def test_a_subagent_steers_its_parent_unless_given_a_fresh_queue(tmp_path, isolated):
    queue, parent, child = MessageQueue(), Script(call("spawn")), Script(call("report"))
    agent = create_deep_agent(family(parent, child), message_queue=queue, workspace=tmp_path, instructions="Be brief.")

    @agent.tool
    async def spawn(ctx: RunContext[DeepAgentDeps]) -> str:
        return (await agent.run("child", deps=ctx.deps.clone_for_subagent(MessageQueue() if isolated else None))).output

    @agent.tool
    async def report(ctx: RunContext[DeepAgentDeps]) -> str:
        return (await ctx.deps.message_queue.steer("found it")).id

    await run_with_queue(agent, "go", deps=DeepAgentDeps(message_queue=queue), queue=queue)
    assert ("[steering] found it" in parent.seen[-1], "[steering] found it" in child.seen[-1]) == (
        not isolated,
        isolated,
    )
    instructions = parent.requests[0][-1].instructions
    assert "Be brief." in instructions and instructions.count("amends the current task") == 1


async def test_a_session_steers_one_subagent_by_id_and_the_parent_otherwise(tmp_path, store_url):
    thinking = Gate(call("list_files"))
    parent, child = Script(delegate(), delegate("child two")), Script(thinking)
    async with Session(create_deep_agent(family(parent, child), workspace=tmp_path), store=store_url) as session:
        listener = session.events()
        await session.send("go")
        subagent = await next_event(listener, events.SubagentChanged, running=True)
        await thinking.arrival()
        addressed = await session.inject_external_message("for the child", "ci", subagent=subagent.id)
        await session.send("for the parent", mode="steer")
        await next_event(listener, events.MessageChanged, id=addressed.id, state="claimed")
        thinking.open()
        await next_event(listener, events.ToolStarted, tool="list_files", subagent=subagent.id)
        assert (await session.queue.wait(addressed.id)).state == "delivered"
        assert (await session.wait_idle()).subagents == []
        with pytest.raises(LookupError, match="no running subagent"):
            await session.send("too late", subagent=subagent.id)
    assert child.seen == [["child task"], ["child task", "[steering via ci] for the child"], ["child two"]]
    assert parent.seen[-1] == ["go", "[steering] for the parent"]


async def test_a_steer_that_its_subagent_never_read_is_withdrawn_with_the_reason(tmp_path):
    thinking = Gate(RuntimeError("overloaded"))
    parent = Script(delegate())
    async with Session(create_deep_agent(family(parent, Script(thinking)), workspace=tmp_path)) as session:
        listener = session.events()
        await session.send("go")
        subagent = await next_event(listener, events.SubagentChanged)
        await thinking.arrival()
        sent = await session.send("unread", subagent=subagent.id)
        thinking.open()
        settled = await session.queue.wait(sent.id)
        await session.wait_idle()
    assert settled.state == "withdrawn" and "subagent ended" in settled.error
    assert "unread" not in str(parent.seen)


async def test_a_steer_does_not_wait_for_a_background_subagent(tmp_path):
    thinking = Gate("report")
    parent = Script(delegate(background=True), "waiting for it")
    async with Session(create_deep_agent(family(parent, Script(thinking)), workspace=tmp_path)) as session:
        listener = session.events()
        await session.send("go")
        await next_event(listener, events.Usage, requests=2)
        sent = await session.send("meanwhile", mode="steer")
        assert (await session.queue.wait(sent.id)).state == "delivered"
        thinking.open()
        await session.wait_idle()


async def test_a_subagents_approval_reaches_the_session(tmp_path):
    model = family(Script(delegate()), Script(call("shell", command="echo progress; touch ran")))
    async with Session(create_deep_agent(model, workspace=tmp_path), DeepAgentDeps()) as session:
        listener = session.events()
        await session.send("go")
        await session.approve((await next_event(listener, events.ApprovalRequested, tool="shell")).id)
        await session.wait_idle()
    assert (tmp_path / "ran").exists()
