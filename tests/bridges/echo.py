"""An agent for `midrun serve --agent`. It answers with each tag that it was sent since its last answer."""

import re

from pydantic_ai.messages import ModelResponse

from tests.support.scripted import Script, agent_with, user_texts


def respond(messages):
    answered = max((index for index, each in enumerate(messages) if isinstance(each, ModelResponse)), default=-1)
    return " ".join(sorted({*re.findall(r"tag-\w+", " ".join(user_texts(messages[answered + 1 :])))})) or "nothing new"


agent = agent_with(Script(then=respond))
