"""`midrun attach`"""

from __future__ import annotations

import asyncio
from contextlib import suppress

from typer import Exit

from midrun.cli import live, options
from midrun.cli.tui import check_terminal, run_app
from midrun.views.tui.hosts import AttachedHost
from midrun.views.tui.launch import Launch


def attach(
    url: options.LiveUrl = None,
    store: options.LiveStore = None,
    session: options.RemoteSession = None,
    enter: options.Enter = "steer",
) -> None:
    """Open the terminal app on a session that runs elsewhere.

    What you type is sent as the user's. Quitting leaves the session running.
    """
    check_terminal("watch")

    async def show() -> int:
        async with live.find(url, store, session) as found:
            host = AttachedHost(found.sessions, found.session().id)
            launch = Launch(None, "", "elsewhere", enter="steer" if enter == "steer" else "follow_up")
            code = await run_app(launch, host)
        with suppress(OSError):  # The terminal may be gone.
            print(f"Left session {host.session.id} as it was.")
        return code

    raise Exit(asyncio.run(show()))
