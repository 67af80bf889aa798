"""Delivers a queue's messages into a run, at its safe points."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from pydantic_ai import (
    AgentRunResult,
    CallToolsNode,
    DeferredToolRequests,
    ModelRequestNode,
    PendingModelResponse,
    RunContext,
    UserError,
    UserPromptNode,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_graph import End

from midrun.delivery.feed import Claim, Feed, claimed_ids
from midrun.delivery.injection import DURABLE_REASON, Injector, resumes_response, retract
from midrun.model.errors import LeaseLostError, StoreError
from midrun.model.tasks import stop, uninterrupted
from midrun.model.text import describe
from midrun.queue.message_queue import MessageQueue, lease_of

if TYPE_CHECKING:
    from pydantic_ai.capabilities import AgentNode, NodeResult, WrapRunHandler
    from pydantic_ai.models import ModelRequestContext

UNANSWERED = "the run ended before the model answered"


@dataclass
class MessageQueueCapability(AbstractCapability[Any]):
    """Gives an agent the steers in `queue`, under any way of running it.

    A steer goes in after the whole tool batch and before the next model request, and stays in the history.
    One that arrives during the final answer gets one more request, except under `run_stream`, where it stays
    queued. If the run fails or is cancelled before the model answers, the steer goes back to the queue.
    Follow-ups and interrupts need `run_with_queue` or a session.
    """

    queue: MessageQueue
    """The first run to take it owns it until that run ends. Other runs that share it take nothing."""

    @classmethod
    def get_serialization_name(cls) -> str | None:
        return None

    def durable_unsupported_reason(self, spec: object) -> str:
        return DURABLE_REASON

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return PlainDelivery(self.queue)


def is_pause(output: object) -> bool:
    """Whether a run with this output waits for something, such as an approval, that no message may answer."""
    return isinstance(output, DeferredToolRequests | PendingModelResponse)


class Delivery(Injector):
    """One run's hooks, for a feed whose lease is held.

    Args:
        opening: The claim that the run was given as its prompt.
        interruptible: Whether the caller will go on with a new run if an interrupt cancels this one.
    """

    def __init__(self, feed: Feed, opening: Claim | None = None, *, interruptible: bool = False) -> None:
        super().__init__()
        self.interrupted = False
        self._feed = feed
        self._opening = opening
        self._interruptible = interruptible
        self._active = False
        self._placed: list[Claim] = []
        """The claims that are in the conversation, waiting for an answer."""
        self._where: dict[str, Any] = {}
        self._helpers: dict[str, asyncio.Task[None]] = {}

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        self._active = True
        self._feed.history = None
        self._feed.recorder.enter(trace.get_current_span())
        try:
            return await handler()
        finally:
            self._active = False  # A cancelled model call can outlive the run; it must find nothing to do.
            if self._helpers or self._feed.claims:
                await uninterrupted(self._tidy())

    async def before_node_run(self, ctx: RunContext[Any], *, node: AgentNode[Any]) -> AgentNode[Any]:
        if self._active and not isinstance(node, UserPromptNode):
            self._feed.history = ctx.messages
            if late := self._helpers.pop("late", None):
                await stop(late)
            if self._interruptible and isinstance(node, CallToolsNode):
                self._watch_for_interrupts(ctx)
        return node

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._active and not resumes_response(request_context.messages):
            await self._feed.take_steers()
            self._place(ctx)
            self._where = {"run_id": ctx.run_id, "request": ctx.run_step}
            self._watch_for_interrupts(ctx)
        return request_context

    async def after_node_run(
        self, ctx: RunContext[Any], *, node: AgentNode[Any], result: NodeResult[Any]
    ) -> NodeResult[Any]:
        if not (self._active and (self._placed or self._feed.saves or isinstance(result, End))):
            return result
        if isinstance(node, ModelRequestNode):
            await self._acknowledge(ctx.messages)
        elif not isinstance(node, CallToolsNode):
            pass  # `run_stream` ends on a node of its own, and cannot be made to continue.
        elif isinstance(result, ModelRequestNode):
            if not self._placed:
                await self._feed.step([*ctx.messages, result.request], (), {})
        elif isinstance(result, End) and not is_pause(result.data.output) and _may_request_again(ctx):
            await self._feed.take_steers()
            self._place(ctx)
            if not self._placed and ctx.in_flight.live():
                self._helpers["late"] = asyncio.create_task(self._steer_while_parked(ctx))
        return result

    def _place(self, ctx: RunContext[Any]) -> None:
        for claim in self._feed.claims:
            if claim not in self._placed:
                ids = claimed_ids([claim])
                found = ids if claim is self._opening else claim.found_in(ctx.messages)
                self.inject(ctx, claim.content(without=() if found == ids else found), in_history=found == ids)
                self._placed.append(claim)

    async def _acknowledge(self, history: list[ModelMessage]) -> None:
        if not self._placed:
            await self._feed.step(history, (), {})
        elif self.answered(history):
            await uninterrupted(self._settle(history))

    async def _settle(self, history: list[ModelMessage]) -> None:
        if await self._feed.step(history, self._placed, self._where):
            self._placed = []
            self.forget_fresh()
        else:
            raise ClaimRevokedError

    async def _tidy(self) -> None:
        """Leave each claim in the history or in the feed, never both."""
        await stop(*self._helpers.values())
        history = self._feed.history
        if history is None:
            return
        if self._placed and self.answered(history):
            with suppress(ClaimRevokedError):
                await self._settle(history)
        if self._placed and self._sent and isinstance(history[-1], ModelResponse):
            history.pop()  # Half an answer to messages that are about to be asked again.
        if self._feed.claims:
            retract(history, claimed_ids(self._feed.claims))

    def _watch_for_interrupts(self, ctx: RunContext[Any]) -> None:
        if self._interruptible and "interrupt" not in self._helpers:
            self._helpers["interrupt"] = asyncio.create_task(self._interrupt(ctx))

    async def _interrupt(self, ctx: RunContext[Any]) -> None:
        # The steer is claimed before the run is cancelled, so there is always something to go on with.
        feed, seen = self._feed, 0
        with feed.reader.store.watch(feed.reader.session) as watch:
            while not self.interrupted:
                try:
                    seen = (await watch.until(lambda h: h.interrupts and h.version > seen)).version  # noqa: B023
                    await feed.take_interrupts()
                except (StoreError, LeaseLostError):  # The run's own next step reports it.
                    await asyncio.sleep(1)
                self.interrupted = any(
                    message.interrupt
                    for claim in feed.claims
                    if claim not in self._placed
                    for message in claim.messages
                )
        ctx.cancel()

    async def _steer_while_parked(self, ctx: RunContext[Any]) -> None:
        """A run that has answered waits for its background subagents. A steer should not have to."""
        feed, seen = self._feed, 0
        with feed.reader.store.watch(feed.reader.session) as watch, suppress(StoreError, LeaseLostError, UserError):
            while not self._placed:
                header = await watch.until(lambda h: h.counts["queued"]["steering"] and h.version > seen)  # noqa: B023
                seen = header.version
                await feed.take_steers()
                self._place(ctx)


class ClaimRevokedError(Exception):
    """A cancel or stop took the messages back just as the model finished answering them."""


class PlainDelivery(Delivery):
    """Holds the lease for the length of one run, or does nothing if another run has it."""

    def __init__(self, queue: MessageQueue) -> None:
        super().__init__(Feed(lease_of(queue), queue.telemetry_prefix))

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        reader = self._feed.reader
        if not await reader.acquire():
            return await handler()
        reason = UNANSWERED
        try:
            return await super().wrap_run(ctx, handler=handler)
        except BaseException as error:
            reason = describe(error)
            raise
        finally:
            closing = reader.close(reason)
            await (closing if reader.store.peek(reader.session) else uninterrupted(closing))  # Memory never waits.


def _may_request_again(ctx: RunContext[Any]) -> bool:
    limit = ctx.usage_limits.request_limit if ctx.usage_limits else None
    return limit is None or ctx.usage.requests < limit
