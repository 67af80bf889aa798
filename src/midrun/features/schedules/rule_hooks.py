"""Keeps a schedule's effect from being dropped, wakes one that rests, and ends a helper's schedules with its work."""

from __future__ import annotations

from typing import ClassVar

from midrun.features.schedules import rules
from midrun.kernel.data.effect import Effect
from midrun.kernel.data.errors import SessionStateError
from midrun.kernel.data.message import Outcome
from midrun.kernel.rules.hooks import RuleHooks
from midrun.kernel.store.transaction import Transaction


class _Hooks(RuleHooks):
    sources: ClassVar = {"schedule": "a schedule", "schedule:*": "a schedule"}

    async def turn_reads(self, tx: Transaction) -> None:
        await rules.end_rests(tx)

    async def turn_ended(self, tx: Transaction, outcome: Outcome, error: str | None) -> None:
        await rules.end_rests(tx)

    def check_drop(self, effect: Effect) -> None:
        if (effect.kind, effect.state) == (rules.KIND, "pending"):
            raise SessionStateError(f"it keeps a schedule going, so use: midrun schedule cancel {effect.target}")

    async def end_standing_work(self, tx: Transaction) -> bool:
        waiting = await rules.waiting(tx)
        for schedule in waiting:
            await rules.cancel(tx, schedule.id)
        return bool(waiting)


HOOKS = _Hooks()
