"""Finds the subcommand, runs it, and turns errors into a plain message and an exit code."""

from __future__ import annotations

import io
import json
import logging
import os
import sys
from importlib import import_module

from midrun.apps.cli.importing import uncollected
from midrun.kernel.data.errors import MidrunError, needs_extra
from midrun.kernel.data.text import printable
from midrun.kernel.data.version import __version__

COMPLETING = "_MIDRUN_COMPLETE"
"""Set by the shell when it wants completions."""
COMMANDS = (
    *("tui", "run", "web", "demo", "serve", "attach", "acp", "mcp"),
    *("send", "aside", "queue", "status", "watch", "approve", "reply", "stop", "resume", "retry"),
    *("sessions", "export", "compact", "rewind", "fork", "diff", "merge"),
    *("team", "jobs", "monitor", "schedule", "outbox", "tokens"),
    *("permissions", "trust", "login", "doctor", "completion"),
)
"""Each is a file here with a function of its own name. Only the one that is asked for is imported."""
_HELP = """Talk to an agent while it works.

With no command, it opens the terminal app. To try it with no key: midrun demo"""
_EXIT_CODES = {
    "invalid": 2,
    "too_large": 2,
    "unreachable": 3,
    "unauthorized": 3,
    "forbidden": 3,
    "store_unavailable": 3,
    "queue_full": 4,
    "rate_limited": 4,
    "too_late": 4,
    "session_state": 4,
    "damaged": 4,
    "conflict": 4,
    "files": 4,
    "not_found": 5,
}


def main() -> None:
    args = sys.argv[1:]
    if args == ["--version"]:
        print(f"midrun {__version__}")
        return
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
    if log_file := os.environ.get("MIDRUN_LOG"):
        logging.basicConfig(filename=log_file, level=logging.INFO, format="%(asctime)s %(name)s %(message)s")
    else:  # Errors reach the user as sentences. Without a handler, Python would print their tracebacks too.
        logging.getLogger("midrun").addHandler(logging.NullHandler())
    try:
        dispatch(args)
    except (MidrunError, OSError) as error:
        code = getattr(error, "code", "error")
        if "--json" in args:
            print(json.dumps({"error": str(error), "code": code}))
        print(f"midrun: {printable(str(error))}", file=sys.stderr)
        sys.exit(_EXIT_CODES.get(code, 1))


def dispatch(args: list[str]) -> None:
    with needs_extra("cli"), uncollected():
        import typer

    if completing := bool(os.environ.get(COMPLETING)):
        args = _being_completed()
    elif not args or (args[0].startswith("-") and args[0] not in ("-h", "--help")):
        args = ["tui", *args] if args or (sys.stdin.isatty() and sys.stdout.isatty()) else ["--help"]
    app = typer.Typer(
        add_completion=completing,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=_HELP, epilog="midrun --version prints the version.")(lambda: None)
    with uncollected():
        for name in args[:1] if args[0] in COMMANDS else COMMANDS:
            app.command(name)(getattr(import_module(f"midrun.apps.cli.{name}"), name))
        command = typer.main.get_command(app)
    command(args, prog_name="midrun")


def _being_completed() -> list[str]:
    """The command that the shell completes the options of. If there is none, they are the terminal app's."""
    variable = "COMP_WORDS" if "COMP_WORDS" in os.environ else "_TYPER_COMPLETE_ARGS"
    program, first, rest, *_ = [*os.environ.get(variable, "").split(None, 2), "", "", ""]
    if first.startswith("-"):
        os.environ[variable] = os.environ[variable].replace(program, f"{program} tui", 1)
        os.environ["COMP_CWORD"] = str(int(os.environ.get("COMP_CWORD", 0)) + 1)
        return ["tui"]
    return [first if rest else ""]
