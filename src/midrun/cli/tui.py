"""`midrun tui`"""

from __future__ import annotations

import asyncio
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from midrun.cli import options, stdin, storage
from midrun.cli.agent_choice import AgentChoice
from midrun.model.errors import InvalidMessageError
from midrun.model.folder import private_folder
from midrun.queue.message_queue import DEFAULT_MAX_PENDING
from midrun.views import wording
from midrun.views.tui.launch import Host, Launch
from midrun.views.tui.recall import Recall

if TYPE_CHECKING:
    from midrun.model.status import Status


def tui(
    prompt: Annotated[list[str] | None, Argument(help="A first task.", show_default=False)] = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    agent: options.Agent = None,
    deps: options.Deps = None,
    yes: options.Yes = False,
    listen: options.Listen = False,
    store: options.Store = None,
    session: options.OpenSession = None,
    latest: options.Continue = False,
    resume: options.Resume = False,
    max_pending: options.MaxPending = DEFAULT_MAX_PENDING,
    enter: Annotated[
        Literal["steer", "follow-up"], Option(case_sensitive=False, help="What Enter sends while the agent works.")
    ] = "steer",
) -> None:
    """Open the terminal app."""
    choice = AgentChoice(model, base_url, agent, deps, yes)
    if not (stdin.is_terminal() and sys.stdout.isatty()):
        raise InvalidMessageError("the terminal app needs a terminal; use `midrun run` in a pipe")
    session_id = asyncio.run(storage.session_id(store, session, latest))
    # A user's module may need the main thread, and a download needs the terminal for its progress bar.
    setup = choice.load() if agent or choice.is_local else None
    open_app(
        Launch(
            lambda: setup or choice.load(),
            choice.label,
            storage.store_url(store),
            session_id,
            prompt=" ".join(prompt or ()).strip(),
            resume=resume,
            listen=listen,
            enter="steer" if enter == "steer" else "follow_up",
            max_pending=max_pending,
        )
    )


def open_app(launch: Launch) -> None:
    status, code = asyncio.run(_run(launch))
    if launch.saves and status.last_event:
        left = wording.left_over(status)
        with suppress(OSError):  # The terminal may be gone.
            print(f"Session saved{f' with {left}' if left else ''}. To reopen it: midrun --session {status.id}")
    raise Exit(code)


async def _run(launch: Launch) -> tuple[Status, int]:
    from midrun.views.tui.app import TerminalApp

    recall_file = None
    with suppress(OSError):
        recall_file = private_folder(launch.base) / "input.json" if launch.saves else None
    host, recall = Host(launch), Recall(recall_file)
    app = TerminalApp(launch, host, recall)
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, app.exit)
    try:
        failure = await app.run_async()
    finally:
        if app.view.panel.editing_id:
            recall.add(app.editor.draft)
        recall.save(app.view.prompt.text)
        status = await host.close()
    if failure:
        raise failure
    return status, app.return_code or 0
