"""A feed that saves: the history, its deliveries and the events so far go into one transaction."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic_ai.messages import (
    FunctionToolResultEvent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.usage import RunUsage

from midrun.delivery.feed import Claim, Feed, claimed_ids
from midrun.engine import history
from midrun.model import events
from midrun.model.errors import LeaseLostError, StoreError
from midrun.model.labels import format_opening
from midrun.model.message import Outcome, QueuedMessage
from midrun.model.text import clip
from midrun.queue.lease import Lease
from midrun.rules import messages as rules
from midrun.rules import turns as turn_rules
from midrun.store.base import Rule, Transaction

T = TypeVar("T")

_FLUSH_SECONDS = 0.05
_PROGRESS_CHARS = 8_000


class HandOverError(Exception):
    """The process is shutting down, and the turn has reached a safe point."""


class SavingFeed(Feed):
    """Serves one turn."""

    saves = True

    def __init__(self, reader: Lease, telemetry_prefix: str, saved: history.History, begun: turn_rules.Begun) -> None:
        super().__init__(reader, telemetry_prefix)
        self.claims = [Claim.of(batch) for batch in begun.opening]
        if self.claims and self.claims[0].messages[0].delivery == "started":
            self.claims[0].format = format_opening
        self.turn = begun.header.turn
        self.usage = RunUsage()
        self.handing_over = False
        self.broken: StoreError | LeaseLostError | None = None
        """Why nothing more can be saved. The turn is then left to be taken up as after a crash."""
        self.results: list[FunctionToolResultEvent] = []
        """The results so far of the latest tool batch."""
        self._saved = saved
        self._usage_before = self._usage_reported = events.Usage(**begun.header.usage)
        self._outbox: list[events.Event] = []
        self._has_events = asyncio.Event()

    def emit(self, event: events.Event) -> None:
        """Queue an event for the next transaction. Runs of text are joined, so no token costs a commit."""
        match self._outbox[-1] if self._outbox else None, event:
            case events.TextDelta() as last, events.TextDelta():
                self._outbox[-1] = replace(last, text=last.text + event.text)
            case events.ToolProgress() as last, events.ToolProgress() if last.call_id == event.call_id:
                self._outbox[-1] = replace(last, text=clip(last.text + event.text, _PROGRESS_CHARS))
            case _:
                self._outbox.append(event)
        self._has_events.set()

    async def keep_flushing(self) -> None:
        while not self.broken:
            await self._has_events.wait()
            try:
                await self.flush()
            except (StoreError, LeaseLostError):
                return
            await asyncio.sleep(_FLUSH_SECONDS)

    async def flush(self) -> None:
        async def flush() -> None:
            if self._outbox:
                await self.transact(_nothing)

        await self.exclusively(flush)

    async def transact(self, rule: Rule[T], *args: Any) -> T:
        if self.broken:
            raise self.broken
        self._report_usage()
        outbox, self._outbox = self._outbox, []
        self._has_events.clear()

        async def after_events(tx: Transaction) -> T:
            for event in outbox:
                turn_rules.record(tx, event)
            return await rule(tx, *args)

        try:
            return await self.reader.transact(after_events)
        except (StoreError, LeaseLostError) as error:
            self.broken = error
            raise

    async def _claim_steers(self, tx: Transaction, only_interrupts: bool) -> list[rules.Batch]:
        if self.handing_over or not tx.header.in_turn:
            return []
        return await super()._claim_steers(tx, only_interrupts)

    async def step(self, history: Sequence[ModelMessage], answered: Sequence[Claim], where: dict[str, Any]) -> bool:
        ids, messages = claimed_ids(answered), list(history)
        return await self.exclusively(lambda: self._save(messages, ids, where))

    def with_results(self, history: Sequence[ModelMessage]) -> list[ModelMessage]:
        """`history` with every result that listeners have been told of. A cancel can drop the latest of them."""
        recorded: set[str] = set()
        for message in reversed(history):
            if isinstance(message, ModelResponse):
                unanswered = {call.tool_call_id for call in message.tool_calls} - recorded
                missing = [result for result in self.results if result.tool_call_id in unanswered]
                parts: list[ModelRequestPart] = [result.part for result in missing]
                parts += [UserPromptPart(result.content) for result in missing if result.content]
                return [*history, ModelRequest(parts, state="interrupted")] if parts else list(history)
            recorded |= {part.tool_call_id for part in message.parts if isinstance(part, ToolReturnPart)}
        return list(history)

    def mended(self, history: Sequence[ModelMessage]) -> list[ModelMessage]:
        return super().mended(self.with_results(history))

    async def finish(
        self, messages: list[ModelMessage], outcome: Outcome | None, output: Any = None, error: str | None = None
    ) -> None:
        """Save for the last time and end the turn or, with no `outcome`, leave it for another process."""
        ending = (outcome, output, error) if outcome else None
        await self.exclusively(lambda: self._save(messages, set(), {}, ending))

    async def _save(
        self,
        messages: list[ModelMessage],
        ids: set[str],
        where: dict[str, Any],
        ending: tuple[Outcome, Any, str | None] | None = None,
    ) -> bool:
        difference = self._saved.difference(messages)

        async def save(tx: Transaction) -> tuple[int, list[QueuedMessage]] | None:
            delivered = []
            if ids:
                if tx.header.ending:  # A cancel or stop has already withdrawn or held them.
                    return None
                delivered = await rules.deliver(tx, ids, where | {"turn": self.turn})
                tx.update(opening=None)
            if ending:
                await turn_rules.end(tx, *ending)
            return history.write(tx, difference), delivered

        if (saved := await self.transact(save)) is None:
            return False
        self._saved.messages, self._saved.version = messages, saved[0]
        self._delivered(ids, saved[1])
        return True

    def _report_usage(self) -> None:
        before, usage = self._usage_before, self.usage
        total = events.Usage(
            input_tokens=before.input_tokens + usage.input_tokens,
            cached_tokens=before.cached_tokens + usage.cache_read_tokens,
            output_tokens=before.output_tokens + usage.output_tokens,
            requests=before.requests + usage.requests,
        )
        if total != self._usage_reported:
            self._usage_reported = total
            self._outbox.append(total)


async def _nothing(tx: Transaction) -> None:
    return None
