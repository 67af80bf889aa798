"""Saves the terminal app's main states as SVG: python -m scripts.screenshots FOLDER [--light]

The README's picture is `busy.svg`. The agent, tools and queue are real; the model is scripted. It needs bubblewrap.
"""

import asyncio
import io
import logging
import os
import re
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.segment import Segment, Segments
from rich.terminal_theme import DEFAULT_TERMINAL_THEME, MONOKAI, TerminalTheme

from midrun import create_deep_agent
from tests.support.scripted import Script, call
from tests.support.terminal import Terminal, terminal

BUG = "    return sum(prices) - percent_off\n"
FIX = "    return sum(prices) * (100 - percent_off) / 100\n"


def save(t: Terminal, path: Path, theme: TerminalTheme) -> None:
    console = Console(width=t.app.size.width, record=True, file=io.StringIO(), force_terminal=True)
    for strip in t.strips:
        console.print(Segments([*strip, Segment.line()]), end="")
    svg = console.export_svg(title="midrun", theme=theme, unique_id="midrun")
    path.write_text(re.sub(r"@font-face {.*?}", "", svg, flags=re.DOTALL))  # It would fetch a font from the web.


async def shoot(target: Path, project: Path) -> None:
    (project / "prices.py").write_text(f"def total(prices, percent_off=0):\n{BUG}")
    (project / "Makefile").write_text("test:\n\t@echo collected 48 tests; while [ ! -e go ]; do sleep 0.1; done\n")
    model = Script(
        [
            "`total` takes the discount off as an amount.",
            call("edit_file", path="prices.py", old_text=BUG, new_text=FIX),
        ],
        ["Understood. Now the tests.", call("shell", command="make test")],
        RuntimeError("the script has ended"),
    )
    agent = create_deep_agent(model, workspace=project, sandbox=True)
    async with terminal(agent, project, size=(88, 28), model="scripted model", listen=True) as t:

        async def picture(name: str, *texts: str) -> None:
            await t.shows(*texts)
            await t.pilot.pause(0.3)
            save(t, target / f"{name}.svg", MONOKAI)
            if "--light" in sys.argv:
                save(t, target / f"{name}-light.svg", DEFAULT_TERMINAL_THEME)

        await picture("idle", "○ idle")
        await t.enter("Fix the failing test in prices.py")
        await t.enter("keep the function's signature")
        await picture("approval", "Allow edit_file")
        await t.press("ctrl+y")
        await t.shows("Allow shell")
        await t.press("ctrl+y")
        await t.enter("round to cents, too")
        await t.session.inject_external_message("lint fails on main as well", source="ci", mode="steer")
        await t.enter("write a changelog entry", "alt+enter")
        await t.session.inject_external_message("SHOP-12: same bug in invoices", source="jira")
        await t.paste("/then open a pull request")
        await picture("busy", "queue: 4", "test, 3 s")
        await t.press("tab", "down", "down")
        await picture("choosing", "> follow-up")
        await t.press("e")
        await picture("editing", "editing a queued message")
        await t.press("escape")
        (project / "go").touch()
        await picture("error", "The turn failed")
        await t.press("ctrl+u")
        await t.enter("/rewind fix the failing")
        await picture("rewind", "modified  prices.py")


if __name__ == "__main__":
    logging.disable()  # One turn fails on purpose.
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(shoot(Path(sys.argv[1]), Path(folder)))
