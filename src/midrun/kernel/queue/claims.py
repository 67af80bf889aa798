"""What every reader does, whatever runs its loop: claim, and then acknowledge."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from midrun.kernel.data.errors import StoreError
from midrun.kernel.data.labels import Formatted, format_batch
from midrun.kernel.data.message import Lane, QueuedMessage
from midrun.kernel.data.telemetry import DeliveryRecorder
from midrun.kernel.queue.lease import Lease
from midrun.kernel.rules import messages as rules
from midrun.kernel.store.transaction import Rule, Transaction

T = TypeVar("T")


@dataclass(eq=False)
class Claim:
    """One claimed batch, which becomes one part of the user's turn."""

    messages: list[QueuedMessage]
    format: Callable[[Sequence[QueuedMessage]], Formatted] = format_batch


def claimed_ids(claims: Sequence[Claim]) -> set[str]:
    return {message.id for claim in claims for message in claim.messages}


class Claims:
    """What the holder of a lease has claimed and not yet seen answered."""

    def __init__(self, lease: Lease, telemetry_prefix: str) -> None:
        self.lease = lease
        self.claims: list[Claim] = []
        self.recorder = DeliveryRecorder(telemetry_prefix)
        self._lock = asyncio.Lock()

    async def take_for_request(self, *, every_steer: bool = False) -> None:
        """Claim what goes into a request that is about to be made: the notes, and the next steers."""

        async def claim(tx: Transaction) -> list[rules.Batch]:
            if not self._may_claim(tx):
                return []
            return [*await rules.claim_notes(tx), *await rules.claim_steers(tx, everything=every_steer)]

        if await self._may_have("steering", "note"):
            await self._take(claim)

    async def take_steers(self) -> None:
        """Claim the next steers, for which another request will be made."""

        async def claim(tx: Transaction) -> list[rules.Batch]:
            return await rules.claim_steers(tx) if self._may_claim(tx) else []

        if await self._may_have("steering"):
            await self._take(claim)

    async def take_interrupts(self) -> None:
        async def claim(tx: Transaction) -> list[rules.Batch]:
            return await rules.claim_steers(tx) if tx.header.interrupts and self._may_claim(tx) else []

        await self._take(claim)

    async def take_next_turn(self) -> None:
        """Claim what goes in when the agent would stop: a steer that came late, or else a follow-up."""
        if await self._may_have("steering", "follow_up"):
            await self._take(rules.claim_opening)

    async def has_unread_steer(self) -> bool:
        """Whether a person's steer waits to be read."""
        return await self.exclusively(lambda: self.transact(rules.has_unread_steer))

    async def deliver(self, ids: set[str], where: dict[str, Any], rule: Rule[rules.Batch] = rules.deliver) -> None:
        """Acknowledge that the model has answered these, noting `where` on them."""

        async def deliver() -> None:
            self._delivered(ids, await self.transact(rule, ids, where))

        await self.exclusively(deliver)

    async def exclusively(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` alone and to its end, so that what is remembered here never differs from the store."""

        async def locked() -> T:
            async with self._lock:
                return await work()

        return await self.lease.to_the_end(locked())

    async def transact(self, rule: Rule[T], *args: Any) -> T:
        return await self.lease.transact(rule, *args)

    def _may_claim(self, tx: Transaction) -> bool:
        return True

    async def _may_have(self, *lanes: Lane) -> bool:
        """Whether a claim is worth a transaction. If the store is away or the lease is lost, the claim finds out."""
        with suppress(StoreError):
            header = await self.lease.header()
            return header.lease_token != self.lease.token or any(header.counts["queued"][lane] for lane in lanes)
        return True

    async def _take(self, rule: Rule[list[rules.Batch]]) -> None:
        async def take() -> None:
            self.claims += map(Claim, await self.transact(rule))

        await self.exclusively(take)

    def _delivered(self, ids: set[str], messages: list[QueuedMessage]) -> None:
        for claim in self.claims:
            claim.messages = [message for message in claim.messages if message.id not in ids]
        self.claims = [claim for claim in self.claims if claim.messages]
        self.recorder.record(messages)
