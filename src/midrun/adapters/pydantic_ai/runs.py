"""Drives a turn: it is one agent run, or several if steers interrupt it or come as it answers."""

from __future__ import annotations

import inspect
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic_ai import AgentRunResult, RunCancelled, RunContext, RunTimedOut, UserError, UserPromptNode
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, AgentNode
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.messages import ModelMessage
from pydantic_ai.usage import RunUsage

from midrun.adapters.pydantic_ai import budgets, durable
from midrun.adapters.pydantic_ai.capability import MessageQueueCapability
from midrun.adapters.pydantic_ai.delivery import NOT_PASSED_ON, Deliverer, is_pause
from midrun.adapters.pydantic_ai.feed import Feed, content_of
from midrun.adapters.pydantic_ai.saving.graph import FirstNode, Graph, carry_on
from midrun.kernel.data.errors import MidrunError
from midrun.kernel.data.message import Content
from midrun.kernel.data.tasks import uninterrupted
from midrun.kernel.data.text import describe
from midrun.kernel.queue.message_queue import MessageQueue, lease_of
from midrun.kernel.queue.reader import UNANSWERED

OutputT = TypeVar("OutputT")

_FIRST_RUN_ONLY = ("run_id", "deferred_tool_results", "compact")


async def run_with_queue(
    agent: AbstractAgent[Any, OutputT],
    prompt: Content | None,
    *,
    queue: MessageQueue | None = None,
    deps: Any = None,
    message_history: Sequence[ModelMessage] | None = None,
    on_result: Callable[[AgentRunResult[OutputT]], object] | None = None,
    **run_kwargs: Any,
) -> AgentRunResult[OutputT]:
    """Run `prompt`, and then give each batch of follow-ups a turn of its own, until nothing is queued.

    The agent needs no `MessageQueueCapability`. Usage, `usage_limits` and `timeout` span all turns. At an
    approval pause it returns at once, with the queue untouched. On an error or a cancel, whatever the model had
    not answered is queued again. If another run owns the queue, this runs `prompt` alone.

    In a DBOS or Temporal workflow the agent does need one, since only that can read the queue in recorded steps.
    An interrupt is then an ordinary steer.

    Args:
        queue: In a workflow it may be left to the capability. Otherwise it must be in the capability's store.
        on_result: Is called with each finished answer, the last included. It may be async. Without it, or an
            `event_stream_handler`, only the last reaches you, and the model is told so after each of the others.

    Returns:
        The last run's result. Its `all_messages()` is the whole conversation.
    """
    options = {"deps": deps, "message_history": message_history, **run_kwargs}
    note = None if on_result or options.get("event_stream_handler") else NOT_PASSED_ON

    async def passed_on(result: AgentRunResult[OutputT]) -> AgentRunResult[OutputT]:
        if on_result and not is_pause(result.output) and inspect.isawaitable(passing := on_result(result)):
            await passing
        return result

    if (engine := BaseDurabilityCapability.from_agent(agent)) and engine.in_durable_context:
        return await _run_in_workflow(agent, prompt, queue, options, note, passed_on)
    if queue is None:
        raise TypeError("run_with_queue needs a queue, except in a durable workflow")
    feed = Feed(lease_of(queue), queue.telemetry_prefix)
    if not await feed.lease.acquire():
        return await passed_on(await agent.run(prompt, **options))
    turns = Runs(agent, feed, options)
    reason = UNANSWERED
    try:
        result = await passed_on(await turns.run(prompt))
        while not is_pause(result.output) and await feed.take_opening(result.all_messages()):
            result = await passed_on(await turns.run(note=note))
        return result
    except BaseException as error:
        reason = describe(error)
        raise
    finally:
        await uninterrupted(feed.lease.close(reason))


async def _run_in_workflow(
    agent: AbstractAgent[Any, OutputT],
    prompt: Content | None,
    queue: MessageQueue | None,
    options: dict[str, Any],
    note: str | None,
    passed_on: Callable[[AgentRunResult[OutputT]], Awaitable[AgentRunResult[OutputT]]],
) -> AgentRunResult[OutputT]:
    if not _has_the_capability(agent):
        raise UserError(
            "in a workflow, run_with_queue needs the agent to have a MessageQueueCapability. If it has one and this "
            "is Temporal, import midrun inside `with workflow.unsafe.imports_passed_through():`"
        )
    if queue and not queue._store.durable:
        raise UserError(f"run_with_queue cannot work in a workflow: {durable.IN_MEMORY}.")
    hold = durable.Hold(queue._session if queue else None, takes_follow_ups=True, note=note)
    token = durable.hold.set(hold)
    try:
        while True:
            result = await passed_on(await agent.run(prompt, **options))
            if not hold.next_turn:
                return result
            prompt = hold.next_turn[0]
            _carry(options, result.all_messages(), result.usage, result)
    finally:
        durable.hold.reset(token)


def _has_the_capability(agent: AbstractAgent[Any, Any]) -> bool:
    leaves: list[AbstractCapability[Any]] = []
    agent.root_capability.apply(leaves.append)
    return any(isinstance(leaf, MessageQueueCapability) for leaf in leaves)


class Runs:
    """Carries the conversation, its usage and its deadline from each run to the next."""

    def __init__(self, agent: AbstractAgent[Any, Any], feed: Feed, options: dict[str, Any]) -> None:
        self.may_request_again = False
        """Whether the limits allow a steer to carry on from the last answer."""
        self._agent = agent
        self._feed = feed
        self._options = dict(options)
        self._task: Content | None = None
        """The prompt of the turn that is under way."""
        self._step = 0
        self._budgets = budgets.KeptBudgets()
        self._capabilities = self._options.pop("capabilities", None) or ()
        timeout = self._options.get("timeout")
        self._deadline = None if timeout is None else time.monotonic() + timeout

    async def run(self, prompt: Content | None = None, *, note: str | None = None) -> AgentRunResult[Any]:
        """Run to an answer. With no `prompt`, the feed's first claim opens the run, or else the history goes on."""
        feed = self._feed
        while True:
            opening = feed.claims[0] if prompt is None and feed.claims else None
            delivery = Deliverer(feed, opening, driven=True, note=note)
            given, added = content_of(opening) if opening else prompt, list[AbstractCapability[Any]]([delivery])
            if not (self._task and opening and opening.messages[0].priority == "steering"):
                self._task, self._budgets = given, budgets.KeptBudgets()
            elif not feed.saves:  # A session sees to this itself, so that it outlasts a restart.
                added.append(_CarryingOn(self._task, self._step))
            if budgets.are_possible() and not feed.saves:
                added.append(self._budgets)
            if self._deadline is not None:
                self._options["timeout"] = max(self._deadline - time.monotonic(), 1e-6)
            try:
                result: AgentRunResult[Any] = await self._agent.run(
                    given, capabilities=[*self._capabilities, *added], **self._options
                )
            except RunCancelled as cancelled:
                token = self._options.get("cancellation_token")
                if not delivery.interrupted or isinstance(cancelled, RunTimedOut) or (token and token.cancelled):
                    raise
                feed.history = feed.mended(feed.history or [])
                await feed.step(feed.history, (), {})
                _carry(self._options, feed.history, cancelled.usage)
                prompt = note = None
                continue
            finally:
                self._step = delivery.last_step
            if opening in feed.claims:
                raise MidrunError("the run ended without the model having answered its message")
            self.may_request_again = delivery.may_request_again
            _carry(self._options, result.all_messages(), result.usage, result)
            return result


@dataclass
class _CarryingOn(AbstractCapability[Any]):
    """Makes a run go on from the prompt and the step of the last one, so that its instructions do not change."""

    prompt: Content
    step: int

    async def before_node_run(self, ctx: RunContext[Any], *, node: AgentNode[Any]) -> AgentNode[Any]:
        return FirstNode.in_place_of(node, self._start) if isinstance(node, UserPromptNode) else node

    async def _start(self, run: Graph, node: UserPromptNode[Any, Any]) -> Any:
        first = await node.run(run)
        carry_on(run, self.prompt, self.step)
        return first


def _carry(
    options: dict[str, Any], history: list[ModelMessage], usage: RunUsage, result: AgentRunResult[Any] | None = None
) -> None:
    """Change a run's `options` into those of the next."""
    for name in _FIRST_RUN_ONLY:
        options.pop(name, None)
    if (conversation := options.get("conversation")) is None:
        options.update(message_history=history, usage=usage)
    elif result:
        options["conversation"] = result.conversation
    else:
        options["conversation"] = replace(conversation, messages=history, usage=usage, deferred_tool_requests=None)
