"""The operations on monitors. The agent needs no capability for them: `Monitors` only gives it tools of its own."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from midrun.api.context import SessionContext
from midrun.api.declaration import Call, Operation, over_http
from midrun.features.monitors import rules
from midrun.features.monitors.data import Monitor, new_monitor
from midrun.kernel.data.errors import ForbiddenError
from midrun.kernel.store.transaction import Transaction


@Operation("POST", "/monitors", scope="admin", status=201, creates_session=True)
async def start_monitor(
    session: SessionContext,
    command: str,
    *,
    label: str | None = None,
    match: str | None = None,
    wake: bool = True,
    restart: bool = True,
    cwd: str | Path | None = None,
) -> Monitor:
    """Have a worker run a shell command, and steer the session with its lines.

    Over HTTP it is refused unless the operator has allowed it.

    Args:
        command: For `/bin/sh`. It runs as the worker's user, with no sandbox.
        label: Its messages come from `monitor:LABEL`.
        match: A regular expression. Only the lines in which it is found are sent.
        wake: Whether it starts a turn in an idle session.
        restart: Whether it is run again when its worker has gone.
        cwd: Its folder, starting from this process's or, over HTTP, the server's.
    """
    monitor = new_monitor(command, str(Path(cwd or ".").absolute()), label, match, wake, restart)

    async def start(tx: Transaction) -> Monitor:
        await rules.check_room(tx)
        return await rules.add(tx, monitor)

    async with session.room_for(rules.KIND):
        return await session.transact_creating(monitor.command, start)


@over_http(start_monitor)
async def _start_if_allowed(call: Call) -> Any:
    if not call.settings.allow_monitors:
        raise ForbiddenError(
            "a monitor runs a command, so over HTTP it needs `midrun serve --allow-monitors` or "
            "`create_app(allow_monitors=True)`. `midrun monitor start --store URL` needs neither."
        )
    return await call.run()


@Operation("GET", "/monitors", scope="read")
async def monitors(session: SessionContext) -> list[Monitor]:
    """List the live monitors, and the last few that have ended, oldest first."""
    return await session.read(rules.listed)


@Operation("DELETE", "/monitors/{id}", scope="control")
async def stop_monitor(session: SessionContext, id: str) -> Monitor:
    """Stop a monitor by its id or label. Its processes end a moment later. Stopping it again does no harm."""

    async def stop(tx: Transaction) -> Monitor:
        found = await rules.find(tx, id)
        return await rules.stop(tx, found.id, True) or found

    return await session.transact(stop)
