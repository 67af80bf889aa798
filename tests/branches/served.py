"""The ready-made agent, for `--agent`. Its tool `wait` returns once the file that `$GO` names exists."""

import asyncio
import os
from pathlib import Path

from midrun import create_deep_agent
from tests.branches.agents import obey
from tests.support.scripted import Script

agent = create_deep_agent(Script(then=obey), allow_writes=True, allow_commands=True, forking=True)


@agent.tool_plain
async def wait() -> str:
    while not Path(os.environ["GO"]).exists():
        await asyncio.sleep(0.02)
    return "went"
