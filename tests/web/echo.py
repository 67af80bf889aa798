"""An agent for `--agent`, which answers with all that it has been told."""

from tests.support.scripted import Script, agent_with, user_texts

agent = agent_with(Script(then=lambda messages: "heard " + ", ".join(user_texts(messages))))
