"""Runs a session's turns while holding its lease."""

from __future__ import annotations

import asyncio
import dataclasses
from contextlib import suppress
from typing import Any

from pydantic_ai import CancellationToken, RunCancelled, RunTimedOut
from pydantic_ai.messages import ModelMessage, ModelResponse, repair_messages
from pydantic_core import to_jsonable_python

from midrun.delivery.approvals import session_approver
from midrun.delivery.capability import ClaimRevokedError, is_pause
from midrun.delivery.turns import Turns
from midrun.engine import history
from midrun.engine.observer import Observer
from midrun.engine.saving_feed import HandOverError, SavingFeed
from midrun.model import telemetry
from midrun.model.errors import LeaseLostError, MidrunError, StoreError
from midrun.model.message import Outcome
from midrun.model.setup import Setup
from midrun.model.tasks import in_background
from midrun.model.text import clip, describe
from midrun.queue.lease import Lease
from midrun.queue.message_queue import MessageQueue
from midrun.rules import turns as turn_rules
from midrun.store.base import logger

_CHECK_SECONDS = 0.25


class Runner:
    """Raises `StoreError` or `LeaseLostError` when it can save no more. The turn is then as after a crash."""

    def __init__(self, setup: Setup, queue: MessageQueue, reader: Lease) -> None:
        self._setup = setup
        self._queue = queue
        self._reader = reader
        self._saved = history.History()
        self._hand_over_by: float | None = None
        self._feed: SavingFeed | None = None

    async def visit(self) -> None:
        """Take the lease if the session has work and no reader, do that work, and give the lease up."""
        if begun := await self._reader.acquire_by(turn_rules.take_up):
            if isinstance(begun, turn_rules.Begun):
                await self._turn(begun)
            await self.run_until_idle(leave_when_idle=True)
            await self._reader.close("its worker shut down before the model answered")

    async def run_until_idle(self, *, leave_when_idle: bool = False) -> None:
        """Run turns until there is nothing to do, or until `hand_over` ends them."""
        while self._hand_over_by is None and (begun := await self._reader.transact(turn_rules.begin, leave_when_idle)):
            if isinstance(begun, turn_rules.Begun):
                await self._turn(begun)
        if leave_when_idle and self._hand_over_by is None:
            self._reader.abandon()

    def hand_over(self, grace: float) -> None:
        """Leave the turn unfinished at its next safe point, or cut it short after `grace` seconds."""
        self._hand_over_by = asyncio.get_running_loop().time() + grace
        if self._feed:
            self._feed.handing_over = True
        self._reader.store.wake(self._reader.session)

    async def _turn(self, begun: turn_rules.Begun) -> None:
        if begun.header.takeovers:
            telemetry.takeovers.add(1)
        if begun.header.history_version != self._saved.version:
            rows = await self._reader.transact(lambda tx: tx.read("history"))
            self._saved.messages = history.decode([body for _, body in rows])
            self._saved.version = begun.header.history_version
        feed = self._feed = SavingFeed(self._reader, self._queue.telemetry_prefix, self._saved, begun)
        feed.handing_over = self._hand_over_by is not None
        observer, token = Observer(feed), CancellationToken()
        outcome: Outcome | None = "answered"
        output = error = None
        approver = session_approver.set(observer.approve)
        try:
            guard = self._guard(feed, observer, token)
            async with in_background(guard, feed.keep_flushing(), observer.subagents.relay()):
                output = await self._run(feed, observer, token)
        except Exception as failure:
            if feed.broken:
                raise feed.broken from None
            cut_short = isinstance(failure, RunCancelled) and not isinstance(failure, RunTimedOut)
            if isinstance(failure, HandOverError) or (cut_short and feed.handing_over):
                outcome = None
            elif isinstance(failure, ClaimRevokedError) or (cut_short and token.cancelled):
                outcome = "cancelled"
            else:
                outcome, error = "failed", clip(describe(failure), 4_000)
                logger.error("turn %d of session %s failed", feed.turn, self._reader.session, exc_info=True)
        finally:
            session_approver.reset(approver)
        observer.end_tools()
        messages = list(self._saved.messages if feed.history is None else feed.history)
        await feed.finish(messages if outcome == "answered" else feed.mended(messages), outcome, output, error)

    async def _run(self, feed: SavingFeed, observer: Observer, token: CancellationToken) -> Any:
        # A call left without a result is reported to the model as interrupted. It must not run again unasked.
        messages = repair_messages(self._saved.messages)
        if not feed.claims and (answer := _final_answer(messages)):
            return answer.text
        agent, deps, options = self._setup.agent, self._setup.deps, self._setup.run_options
        if dataclasses.is_dataclass(deps) and getattr(deps, "message_queue", False) is None:
            deps = dataclasses.replace(deps, message_queue=self._queue)  # type: ignore[type-var]
        options = options | {
            "deps": deps,
            "message_history": messages,
            "conversation_id": self._reader.session,
            "usage": feed.usage,
            "cancellation_token": token,
            "capabilities": [*(options.get("capabilities") or ()), observer],
        }
        result = await Turns(agent, feed, options).run()
        if is_pause(result.output):
            raise MidrunError("the agent paused for an external tool's result, which a session cannot supply")
        return to_jsonable_python(result.output, fallback=str, bytes_mode="base64", inf_nan_mode="strings")

    async def _guard(self, feed: SavingFeed, observer: Observer, token: CancellationToken) -> None:
        """Cancel the run when it is told to end, has lost its lease, or is out of time to hand over."""
        reader, loop = self._reader, asyncio.get_running_loop()

        def must_leave() -> bool:
            by = self._hand_over_by
            return by is not None and (observer.awaits_approval or loop.time() >= by)

        with reader.store.watch(reader.session) as watch:
            while not feed.broken and not must_leave():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_CHECK_SECONDS):
                        try:
                            header = await watch.until(lambda h: h.ending or h.owner != reader.token or must_leave())
                        except StoreError:
                            await asyncio.sleep(_CHECK_SECONDS)
                            continue
                    try:
                        reader.check_lease(header)
                    except LeaseLostError as error:
                        feed.broken = error
                    break
                if reader.store.cut_off():
                    feed.broken = StoreError("the store has been out of reach for as long as the lease lasts")
        token.cancel()


def _final_answer(messages: list[ModelMessage]) -> ModelResponse | None:
    """The answer that a turn had already saved when its process died. Half an answer is dropped."""
    last = messages[-1] if messages else None
    if not isinstance(last, ModelResponse) or last.state == "suspended":
        return None
    if last.state == "complete":
        return last
    messages.pop()
    return None
