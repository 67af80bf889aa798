"""The options that several commands share."""

from __future__ import annotations

from typing import Annotated, Literal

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
AgentName = Annotated[
    str | None, Option(metavar="NAME", help="The name that its sessions belong to. By default the agent's own.")
]
AnswerTimeout = Annotated[
    float | None,
    Option(min=0.001, max=1e9, metavar="SECONDS", help="Refuse an approval or question that waits longer."),
]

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
Enter = Annotated[
    Literal["steer", "follow-up"], Option(case_sensitive=False, help="What Enter sends while the agent works.")
]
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
LiveUrl = Annotated[
    str | None,
    Option("--url", metavar="URL", help="The server, or MIDRUN_URL. By default the live session here is found."),
]
LiveStore = Annotated[
    str | None, Option("--store", metavar="URL", help="Go to this store, or MIDRUN_STORE, instead of a server.")
]
RemoteSession = Annotated[str | None, Option("--session", metavar="ID", help="The session, on a server with many.")]
