"""An agent for `midrun serve --agent`. It answers with every tag that its session has been sent, repeats included."""

import asyncio
import re

from tests.bridges.support import asking_agent
from tests.support.scripted import Script, call, outline, user_texts


async def respond(messages):
    await asyncio.sleep(0.2)  # So that each kill finds turns under way.
    said = " ".join(user_texts(messages))
    if "deploy" in said and "result: deployed to prod" not in outline(messages):  # A kill can interrupt the call.
        return call("deploy", to="prod")
    return " ".join(re.findall(r"\] (tag-\w+)", said))


agent = asking_agent(Script(then=respond))
