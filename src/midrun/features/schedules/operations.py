"""The operations on schedules. The agent needs no capability for them: `Schedules` only gives it tools of its own."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, Unpack

from midrun.api.context import SessionContext
from midrun.api.declaration import Call, Operation, over_http
from midrun.api.grants import OPERATOR
from midrun.features.schedules import rules
from midrun.features.schedules.data import Schedule, Timing, new_schedule
from midrun.kernel.store.transaction import Transaction


@Operation("POST", "/schedules", scope="send", status=201, creates_session=True)
async def schedule(session: SessionContext, text: str, **timing: Unpack[Timing]) -> Schedule:
    """Have `text` sent later, from `schedule`. Each time fires once, on whichever worker is alive.

    Give one of `at`, `after`, `cron` and `every`. Only `every` may go with `at` or `after`.
    """
    if (reply_to := timing.get("reply_to")) is not None:
        timing["reply_to"] = await session.home.destinations.checked(reply_to)
    schedule = new_schedule(text, **timing)
    async with nullcontext() if await session.read(rules.is_known, schedule) else session.room_for(rules.KIND):
        return await session.transact_creating(text, rules.add_if_room, schedule)


@over_http(schedule)
async def _schedule_as_caller(call: Call) -> Any:
    caller, metadata = call.caller, call.arguments.get("metadata")
    if caller is not OPERATOR:
        metadata = caller.signed(metadata) | {"source": f"schedule:{caller.name}"}
    if (reply_to := call.arguments.get("reply_to")) is not None:
        caller.check_destination(reply_to.get("to"))
    return await call.run(metadata=metadata, key=caller.key(call.arguments.get("key")))


@Operation("GET", "/schedules", scope="read")
async def schedules(session: SessionContext) -> list[Schedule]:
    """List the schedules that are yet to fire, soonest first."""
    return await session.read(rules.waiting)


@Operation("DELETE", "/schedules/{id}", scope="control")
async def cancel_schedule(session: SessionContext, id: str) -> Schedule:
    """End a schedule. A message that it repeats, and that the agent has yet to read, is withdrawn."""

    async def cancel(tx: Transaction) -> Schedule:
        found = await rules.get(tx, id)
        return await rules.cancel(tx, id) or found

    return await session.transact(cancel)
