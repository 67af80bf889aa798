"""An agent for `--agent`. It does what its first message names, and then says what its tools returned."""

import json
import os
from pathlib import Path

from tests.support.asking import CHECKS, DATABASE, ask, asking_agent, results
from tests.support.scripted import Script, call, user_texts


def _step(messages):
    task = user_texts(messages)[0].split()[-1]
    if not (returned := results(messages)):
        steps = {"ship": call("ship", to="prod"), "ask": ask(DATABASE, CHECKS), "pay": call("payment")}
        return steps.get(task, call("work"))
    if task == "fail" and not Path("mended").exists():
        return RuntimeError("overloaded")
    return json.dumps(returned)


agent = asking_agent(Script(then=_step))


@agent.tool_plain(requires_approval=True)
def ship(to: str) -> str:
    with Path("shipped").open("a") as log:
        print(to, os.getpid(), file=log)
    return "shipped"
