"""The options that several commands share."""

from __future__ import annotations

from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print JSON.")]

Model = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        envvar="MIDRUN_MODEL",
        metavar="NAME",
        help="A pydantic-ai model name, or local:FILE_OR_HUB_REPO. By default it follows the API key that is set.",
    ),
]
BaseUrl = Annotated[
    str | None, Option(metavar="URL", help="An OpenAI-compatible server, such as http://localhost:11434/v1.")
]
Agent = Annotated[str | None, Option(metavar="MODULE:ATTR", help="Run your own agent instead of the ready-made one.")]
Deps = Annotated[
    str | None, Option(metavar="MODULE:ATTR", help="Your agent's deps, or a function or class that makes them.")
]
Yes = Annotated[bool, Option("--yes", "-y", help="Allow writes, commands and other approvals without asking.")]

Store = Annotated[
    str | None,
    Option(
        envvar="MIDRUN_STORE",
        metavar="URL",
        help="memory, sqlite:///FILE or postgresql://… [default: .midrun/sessions.db]",
    ),
]
OpenSession = Annotated[str | None, Option("--session", metavar="ID", help="Reopen this session, or create it.")]
Continue = Annotated[bool, Option("--continue", "-c", help="Reopen the latest session.")]
Resume = Annotated[bool, Option("--resume", help="Let the reopened session's held messages go.")]
Listen = Annotated[bool, Option("--listen", help="Take messages over HTTP on a loopback port.")]
MaxPending = Annotated[int, Option(min=1, metavar="N", help="How many messages of each priority may wait.")]

Url = Annotated[
    str | None,
    Option(
        "--url",
        envvar="MIDRUN_URL",
        metavar="URL",
        help="The server, with its token in MIDRUN_TOKEN. By default the live session here is found.",
    ),
]
RemoteSession = Annotated[str | None, Option("--session", metavar="ID", help="The session, on a server with many.")]
