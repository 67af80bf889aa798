"""An agent for `midrun serve --agent`. It answers with each tag that it was sent since its last answer."""

import asyncio
import re

from pydantic_ai.messages import ModelResponse

from tests.bridges.support import asking_agent
from tests.support.scripted import Script, call, user_texts


async def respond(messages):
    await asyncio.sleep(0.2)  # So that each kill finds turns under way.
    responses = [index for index, each in enumerate(messages) if isinstance(each, ModelResponse)]
    answered = max((index for index in responses if messages[index].text), default=-1)
    said = " ".join(user_texts(messages[answered + 1 :]))
    if "deploy" in said and not responses:
        return call("deploy", to="prod")
    return " ".join(sorted({*re.findall(r"tag-\w+", said)})) or "nothing new"


agent = asking_agent(Script(then=respond))
