"""The ways to run an agent of the zoo. Each gives what was seen from outside."""

import asyncio
import inspect
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from unittest.mock import patch

from pydantic_ai import (
    CallToolsNode,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRequest,
    ModelRequestNode,
    ToolDenied,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, HandleDeferredToolCalls
from pydantic_ai.usage import RunUsage
from pydantic_ai_harness.sub_agents import delegated_requests, delegated_results
from pydantic_core import to_jsonable_python
from pydantic_graph import End

import midrun
from tests.matrix import seam
from tests.matrix.outside import INTERRUPTED, MAIN, Outside
from tests.simulation.loop import Loop, Process, SpinningError, running_process

PROMPT, STEER = "Please do the job.", "Thanks!"
LABELLED_STEER = f"[steering] {STEER}"
REFUSAL = "not today"
_OUTPUT_NOT_USED = "This output was not used, because another call in the same response did not succeed."
_PATIENCE = 120
"""Virtual seconds, after which a run is stuck."""

KILL, HAND_OVER, HAND_OVER_AT_ONCE, SEND_STEER = "killed", "handed over", "handed over at once", "steered"
_GRACE = {HAND_OVER: 60, HAND_OVER_AT_ONCE: 0}


class Cut(NamedTuple):
    """A worker's end."""

    how: str
    worker: Process
    at: float


@dataclass
class Seen:
    outside: Outside = None
    points: list = field(default_factory=list)
    """The name of each point that the agent or its worker came to."""
    answers: dict = field(default_factory=dict)
    """By the text of each message that was read, its outcome and its output or error, as its sender was told."""
    replies: list | None = None
    """The destination's log."""
    asked: list = field(default_factory=list)
    """The calls that a person was asked about."""
    usage: tuple = (0, 0, 0)
    """Requests, input tokens and output tokens."""
    cuts: list = field(default_factory=list)
    steered_after: int | None = None
    """How many responses the main model had finished when the steer was accepted."""
    turns: int = 1
    failed: bool = False
    """Whether its last turn failed."""
    unreported: set = field(default_factory=set)
    """The calls that were interrupted in a turn that failed before it could tell the model."""
    trouble: list = field(default_factory=list)


def _on_a_virtual_clock(seen, work):
    async def tidy():
        for _ in range(20):
            if not (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
                return
            for task in tasks:
                task.cancel()
            for cut in seen.cuts:
                cut.worker.thaw()
            await asyncio.wait(tasks, timeout=1)

    def uncaught(loop, context):
        seen.trouble.append(f"{context['message']}: {context.get('exception')!r}")

    loop, logger, start = Loop(), logging.getLogger("midrun"), time.time()
    loop.max_steps = 200_000
    loop.set_exception_handler(uncaught)
    was_disabled, logger.disabled = logger.disabled, True  # Some agents are meant to fail.
    try:
        with patch.multiple(time, time=lambda: start + loop.now, monotonic=loop.time):
            loop.run_until_complete(asyncio.wait_for(work, _PATIENCE))
    except (TimeoutError, SpinningError) as error:
        seen.trouble.append(f"it never came to rest: {error!r}")
    finally:
        loop.set_exception_handler(lambda loop, context: None)
        loop.max_steps = loop.steps + 200_000
        with suppress(SpinningError):
            loop.run_until_complete(tidy())
        loop.close()
        logger.disabled = was_disabled
    return seen


def _as_json(output):
    return to_jsonable_python(output, bytes_mode="base64")


def _figures(usage):
    return usage.requests, usage.input_tokens, usage.output_tokens


def _person(specimen, seen):
    """Answers within the run, so that it never pauses."""

    async def answer(ctx, paused):
        requests, results = delegated_requests(paused), DeferredToolResults()
        for call in requests.approvals:
            seen.asked.append(call.tool_name)
            refuses = call.tool_name in specimen.refused
            results.approvals[call.tool_call_id] = ToolDenied(specimen.refusal) if refuses else True
        for call in requests.calls:
            seen.asked.append(call.tool_name)
            results.calls[call.tool_call_id] = specimen.results[call.tool_name]
        return delegated_results(paused, results)

    return HandleDeferredToolCalls(answer)


# Without midrun


@dataclass
class _Interrupting(AbstractCapability):
    """Those calls do not run, and their results say so. Rule 3 of `allowed.py` says what follows."""

    calls: frozenset
    inside: type | None

    def get_ordering(self):
        return CapabilityOrdering(wrapped_by=[self.inside]) if self.inside else CapabilityOrdering(position="outermost")

    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        if call.tool_call_id not in self.calls:
            return await handler(args)
        ctx.usage.tool_calls += 1
        return INTERRUPTED

    async def after_node_run(self, ctx, *, node, result):
        calls = node.model_response.tool_calls if isinstance(node, CallToolsNode) else []
        if not (cut := {call.tool_name for call in calls if call.tool_call_id in self.calls}):
            return result
        ran = {call.tool_name for call in calls if call.tool_call_id not in self.calls}
        ctx.tool_manager.succeeded_tools -= cut - ran
        if not isinstance(result, End) or isinstance(result.data.output, DeferredToolRequests):
            return result
        parts = ctx.messages.pop().parts
        unused = {"content": _OUTPUT_NOT_USED, "outcome": "skipped"}
        parts = [replace(part, **unused) if part.tool_name == result.data.tool_name else part for part in parts]
        return ModelRequestNode(ModelRequest(parts))


@dataclass
class _Steering(AbstractCapability):
    """Puts the steer into the request at that step by pydantic-ai's own means, and notes each finished answer."""

    step: int | None
    seen: Seen
    read: list

    def _put_in(self, ctx):
        if self.step == self.seen.outside.responses and STEER not in self.read:
            self.read.append(STEER)
            ctx.enqueue(LABELLED_STEER)

    async def before_model_request(self, ctx, request_context):
        self._put_in(ctx)
        return request_context

    async def after_node_run(self, ctx, *, node, result):
        is_answer = isinstance(result, End) and not ctx.pending_messages
        is_answer = is_answer and INTERRUPTED not in [getattr(part, "content", "") for part in ctx.messages[-1].parts]
        if is_answer and self.step == self.seen.outside.responses and STEER not in self.read:
            self.seen.answers[PROMPT] = "answered", _as_json(result.data.output)
            self._put_in(ctx)
        return result


def bare(specimen, interrupted=frozenset(), steer_step=None, second_turn=None):
    """Run it with pydantic-ai alone. With `second_turn`, the steer starts a run of its own, in those words."""

    async def reach(point):
        seen.points.append(point)

    async def run(message, prompt, history=None):
        usage, read = RunUsage(), [message]
        steering = _Steering(None if second_turn else steer_step, seen, read)
        try:
            result = await agent.run(
                prompt,
                message_history=history,
                deps=specimen.deps,
                usage=usage,
                capabilities=[_person(specimen, seen), steering],
                **specimen.run_options,
            )
            answer = "answered", _as_json(result.output)
        except Exception as error:
            result, answer = None, ("failed", f"{type(error).__name__}: {error}")
        seen.answers = dict.fromkeys(read, answer) | seen.answers
        seen.usage = tuple(map(sum, zip(seen.usage, _figures(usage), strict=True)))
        return result

    async def converse():
        result = await run(PROMPT, PROMPT)
        if second_turn and result:
            await run(STEER, second_turn, result.all_messages())

    seen = Seen(Outside(reach))
    agent = specimen.make(seen.outside, [_Interrupting(interrupted, specimen.counted_by)] if interrupted else [])
    return _on_a_virtual_clock(seen, converse())


# With a queue


def plain_run(specimen, plan):
    """Run it under `run_with_queue`. `plan` may only steer."""

    async def reach(point):
        seen.points.append(point)
        if len(seen.points) - 1 in plan:
            await queue.steer(STEER)
            seen.steered_after = seen.outside.responses

    def take(answer):
        read = [PROMPT, STEER] if steer_step(seen) is not None else [PROMPT]
        seen.answers = dict.fromkeys(read, answer) | seen.answers

    async def on_result(result):
        take(("answered", _as_json(result.output)))

    async def converse():
        usage = RunUsage()
        options = {"deps": specimen.deps, "usage": usage, "capabilities": [_person(specimen, seen)]}
        if "on_result" in inspect.signature(midrun.run_with_queue).parameters:  # The release has none.
            options["on_result"] = on_result
        try:
            result = await midrun.run_with_queue(agent, PROMPT, queue=queue, **options, **specimen.run_options)
            if "on_result" not in options:
                await on_result(result)
        except Exception as error:
            take(("failed", f"{type(error).__name__}: {error}"))
            seen.failed = True
        seen.usage = _figures(usage)

    seen, queue = Seen(Outside(reach)), midrun.MessageQueue()
    agent = specimen.make(seen.outside, [])
    return _on_a_virtual_clock(seen, converse())


def steer_step(seen):
    """The step of the main model's first request that has the steer, if any has."""
    steps = (
        request.step
        for request in seen.outside.requests
        if request.model == MAIN and {("user", STEER), ("user", LABELLED_STEER)} & {*request.sent}
    )
    return next(steps, None)


# In a session


def in_session(specimen, plan):
    """Run it on a worker. `plan` maps the number of a point to what happens there."""
    run = _SessionRun(specimen, plan)
    with seam.one_store(run.reach, run.acts_at_next_point) as run.store:
        return _on_a_virtual_clock(run.seen, run.converse())


class _SessionRun:
    def __init__(self, specimen, plan):
        self.store = None
        self.seen = Seen(Outside(self.reach), replies=[])
        self._specimen, self._plan = specimen, plan
        self._person = Process("person")
        self._worker = self._pool = self._session = self._restarting = None
        self._sent = {}
        self._watching = False

    async def converse(self):
        await self._start_worker()
        async with midrun.connect(seam.URL) as sessions:
            self._session = session = sessions.session("zoo")
            await self._send(PROMPT)
            self._watching = True
            while not await self._attend():
                await asyncio.sleep(0.7)
            self._watching = False
            for text, message in self._sent.items():
                if answer := await session.wait_answer(message.id):
                    self.seen.answers[text] = answer.outcome, answer.error or answer.output
            status = await session.status()
            self.seen.usage, self.seen.turns, self.seen.failed = _figures(status.usage), status.turn, bool(status.error)
            if status.error:
                parts = [part for message in (await session.history())[-1:] for part in message.parts]
                self.seen.unreported = {p.tool_call_id for p in parts if getattr(p, "outcome", "") == "interrupted"}
        self.seen.outside = _closed(self.seen.outside)
        self.seen.replies = list(self.seen.replies)

    async def _attend(self):
        """Answer what is asked, and say whether all is over."""
        specimen, session, status = self._specimen, self._session, await self._session.status()
        for approval in status.approvals:
            self.seen.asked.append(approval.tool)
            approved = approval.tool not in specimen.refused
            await session.approve(approval.id, approved, reason=None if approved else REFUSAL)
        for question in status.questions:
            self.seen.asked.append(question.tool)
            await session.reply(question.id, specimen.results[question.tool])
        if self._restarting and self._restarting.done():
            self._restarting.result()
        restarts = self._restarting and not self._restarting.done()
        return status.state == "idle" and not status.owed and not restarts

    async def _send(self, text, **options):
        self._sent[text] = await self._session.send(text, key=text, reply_to={"to": "desk"}, **options)

    async def _steer(self):
        """Not once the turn has failed, since no bare run goes on from there."""
        if not (await self._session.status()).error:
            await self._send(STEER, mode="steer")
            self.seen.steered_after = self.seen.outside.responses

    async def _destination(self, reply):
        self.seen.replies.append((reply, running_process.get()))
        await self.reach("in the destination")

    async def _start_worker(self):
        """Each has an agent of its own, as a new process would."""

        async def start():
            specimen = self._specimen
            self._pool = await midrun.SessionPool(
                specimen.make(self.seen.outside, []),
                specimen.deps,
                seam.URL,
                run_options=specimen.run_options,
                destinations={"desk": self._destination},
            ).__aenter__()

        self._worker = Process(f"worker {len(self.seen.cuts) + 1}")
        await self._worker.start(start())
        await asyncio.sleep(0.1)

    def _counts(self):
        worker = running_process.get()
        return self._watching and worker is self._worker and not worker.frozen

    def acts_at_next_point(self):
        return self._counts() and len(self.seen.points) in self._plan

    async def reach(self, point):
        if not self._counts():
            return
        action = self._plan.get(len(self.seen.points))
        self.seen.points.append(point)
        if action == SEND_STEER:
            await self._person.start(self._steer())
        elif action == KILL:
            self._worker.freeze()
            self._restarting = self._person.start(self._replace_worker(action))
            await asyncio.Event().wait()
        elif action and (not self._restarting or self._restarting.done()):
            self._restarting = self._person.start(self._replace_worker(action))

    async def _replace_worker(self, how):
        worker = self._worker
        if how == KILL:
            self.store.end_leases()
        else:
            await worker.start(self._pool.close(_GRACE[how]))
            worker.freeze()
        self.seen.cuts.append(Cut(how, worker, asyncio.get_running_loop().time()))
        await self._start_worker()


def _closed(outside):
    """A copy of its logs, which the dead workers cannot add to as they are cleared away."""
    copy = Outside(None)
    copy.requests, copy.calls, copy.tool_runs = [*outside.requests], {**outside.calls}, [*outside.tool_runs]
    return copy
