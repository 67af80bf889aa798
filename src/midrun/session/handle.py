"""Everything that can be done to a session without running it, from any process that has its store."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args

from midrun.model.errors import InvalidMessageError, StoreError
from midrun.model.events import ApprovalRequested, Event, Gap, SubagentChanged, TurnEnded, Usage, Waiting
from midrun.model.header import Header
from midrun.model.message import Content, DeliveryMode, Mode, Outcome, QueuedMessage, evolve
from midrun.model.status import Status
from midrun.model.validation import check_choice, checked_metadata, draft
from midrun.queue.message_queue import MessageQueue
from midrun.rules import messages as rules
from midrun.rules import turns as turn_rules
from midrun.store.base import Store, read_header

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelMessage


_PAGE = 200


def status_of(session_id: str, header: Header, updated: float | None = None) -> Status:
    unanswered = (approval for approval in header.approvals.values() if "approved" not in approval)
    return Status(
        id=session_id,
        title=header.title,
        state="busy" if header.has_work else "paused" if header.paused else "idle",
        turn=header.turn,
        queued=sum(header.counts["queued"].values()),
        held=sum(header.counts["held"].values()),
        error=header.error,
        waiting=Waiting(**header.waiting) if header.waiting else None,
        approvals=[ApprovalRequested(**approval) for approval in unanswered],
        subagents=[SubagentChanged(**subagent) for subagent in header.subagents.values()],
        usage=Usage(**header.usage),
        last_event=header.last_event,
        updated=updated,
    )


class SessionHandle:
    """A session, wherever it runs. It holds no task or connection of its own."""

    def __init__(self, store: Store, id: str, max_pending: int | None) -> None:
        self.id = id
        self.queue = MessageQueue(max_pending, store=store, session=id)
        self._store = store

    @property
    def _closed(self) -> bool:
        """Whether listeners and waiters should give up."""
        return False

    async def _ready(self) -> None:
        """Called before anything that gives the session work."""

    async def send(
        self,
        content: Content,
        *,
        mode: Mode = "auto",
        delivery_mode: DeliveryMode = "one_at_a_time",
        metadata: Mapping[str, Any] | None = None,
        key: str | None = None,
        interrupt: bool = False,
        subagent: str | None = None,
        expect_turn: int | None = None,
    ) -> QueuedMessage:
        """Send a message. The result's `delivery` says whether it `started` a turn, `steered` one or was `queued`.

        Args:
            content: Text, or a sequence of pydantic-ai user content.
            mode: While busy, `steer` goes before the next model request, and `follow_up` or `auto` after the turn.
            delivery_mode: As for `MessageQueue.steer`, like `metadata` and `key`.
            interrupt: Steer, and end the model call or running tools now.
            subagent: Steer this running subagent instead of the agent. Text only.
            expect_turn: Refuse the message unless this is the running turn.
        """
        check_choice("mode", mode, get_args(Mode))
        if mode == "follow_up" and (interrupt or subagent is not None):
            raise InvalidMessageError("a follow-up can neither interrupt nor go to a subagent; send a steer")
        steers = mode == "steer" or interrupt or subagent is not None
        message = draft(content, "steering" if steers else "follow_up", delivery_mode, metadata, key, interrupt)
        if subagent is not None:
            if interrupt or not subagent or not isinstance(content, str):
                raise InvalidMessageError("a message to a subagent needs its id, takes only text, and cannot interrupt")
            message = evolve(message, subagent=subagent)
        await self._ready()
        return await self._store.transact(self.id, rules.send, message, self.queue.max_pending, expect_turn)

    async def inject_external_message(
        self,
        text: str,
        source: str = "external",
        mode: Mode = "auto",
        metadata: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> QueuedMessage:
        """`send` for text from outside. It is labelled with `source`, whatever `metadata` says."""
        metadata = checked_metadata({} if metadata is None else metadata) | {"source": source or ""}
        return await self.send(text, mode=mode, metadata=metadata, **options)

    async def cancel(self) -> list[QueuedMessage]:
        """End the turn, keeping its finished work, and withdraw and return the local messages that were waiting.

        Outside messages survive, and start a fresh turn.
        """
        return await self._halt("cancelled")

    async def stop(self) -> list[QueuedMessage]:
        """End the turn, and hold and return all that waits. None of it runs until `resume()`."""
        return await self._halt("stopped")

    async def _halt(self, outcome: Outcome) -> list[QueuedMessage]:
        with self._store.watch(self.id) as watch:
            turn, affected = await self._store.transact(self.id, turn_rules.halt, outcome)
            with suppress(TimeoutError, StoreError):  # It is committed, and takes effect even if the owner has died.
                async with asyncio.timeout(self._store.lease):
                    await watch.until(lambda header: not header.running or header.turn != turn)
        return affected

    async def resume(self) -> list[QueuedMessage]:
        """Let the held messages go, and return them. A turn that was paused by a restart goes on first."""
        await self._ready()
        return await self.queue.resume()

    async def approve(self, id: str, approved: bool = True, *, reason: str | None = None) -> None:
        """Answer an `ApprovalRequested` event. The model is told the `reason` for a refusal."""
        await self._store.transact(self.id, turn_rules.answer_approval, id, approved is True, reason)

    async def status(self) -> Status:
        return status_of(self.id, await self._store.read(self.id, read_header))

    async def history(self) -> list[ModelMessage]:
        """The conversation as last saved: what the model is given at its next request."""
        from midrun.engine.history import decode

        return decode([body for _, body in await self._store.read(self.id, lambda tx: tx.read("history"))])

    async def wait_idle(self) -> Status:
        """Wait until no turn runs and nothing is queued."""
        await self._ready()
        with self._store.watch(self.id) as watch:
            return status_of(self.id, await watch.until(lambda header: not header.has_work or self._closed))

    async def wait_answer(self, id: str) -> TurnEnded | None:
        """Wait for the end of the turn that delivers a message. `None` means it was held or withdrawn instead."""
        await self._ready()
        with self._store.watch(self.id) as watch:
            while True:
                message, answer, seen = await self._store.read(self.id, turn_rules.outcome_of, id)
                if answer:
                    return answer
                awaits_turn = message.turn == seen.turn and seen.running
                if self._closed or not (awaits_turn or message.state in ("queued", "claimed")):
                    return None
                await watch.until(lambda header: _progress(header) != _progress(seen) or self._closed)  # noqa: B023

    def events(self, after: int | None = None) -> AsyncGenerator[Event, None]:
        """The session's events, from now on or `after` the given `seq`.

        Each listener reads the stored events at its own pace, so a slow one stalls nothing. One that falls
        more than 5,000 behind gets a `Gap`.
        """
        return self._events(after)

    async def _events(self, after: int | None) -> AsyncGenerator[Event, None]:
        with self._store.watch(self.id) as watch:
            latest = (await watch.until(lambda header: True)).last_event
            seq = latest if after is None else min(after, latest)
            notice = self._notice()
            while True:
                header = await watch.until(
                    lambda header: header.last_event > seq or self._closed or self._notice() is not notice  # noqa: B023
                )
                if self._notice() is not notice and (notice := self._notice()):
                    yield Event.from_json(notice.to_json() | {"seq": seq})
                if header.last_event <= seq:
                    if self._closed:
                        return
                    continue
                try:
                    page = await self._store.read(self.id, lambda tx: tx.read("events", seq, _PAGE))  # noqa: B023
                except StoreError:
                    if self._closed:
                        return
                    await asyncio.sleep(0.5)
                    continue
                first = page[0][0] if page else header.last_event + 1
                if first > seq + 1:
                    yield Gap(seq=first - 1, missed=first - 1 - seq)
                    seq = first - 1
                for seq, body in page:
                    yield Event.from_json(json.loads(body) | {"seq": seq})

    def _notice(self) -> Event | None:
        """The latest event that could not be stored."""
        return None


def _progress(header: Header) -> tuple[object, ...]:
    return header.settled, header.counts["held"], header.turn, header.running
