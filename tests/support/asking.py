"""An agent that asks: for an approval, with questions, and for an outside result."""

from pydantic_ai import CallDeferred
from pydantic_ai.messages import ToolReturnPart
from pydantic_ai_harness import AskUser

from tests.support.scripted import agent_with, call

DATABASE = {
    "header": "Database",
    "question": "Which database?",
    "options": [{"label": "SQLite", "description": "One file"}, {"label": "Postgres"}],
}
CHECKS = {
    "header": "Checks",
    "question": "Which checks?",
    "options": [{"label": "Lint"}, {"label": "Types"}, {"label": "Tests"}],
    "multi_select": True,
}


def ask(*questions):
    return call("ask_user_question", questions=list(questions))


def asking_agent(model, tools=None):
    """`deploy` needs approval, and is recorded in `agent.deployed`. `payment` waits for an outside result."""
    agent = agent_with(model, tools, capabilities=[AskUser(answerer=None)])
    agent.deployed = []

    @agent.tool_plain(requires_approval=True)
    def deploy(to: str) -> str:
        agent.deployed.append(to)
        return "deployed"

    @agent.tool_plain
    def payment() -> object:
        raise CallDeferred({"invoice": 7})

    return agent


def results(messages):
    return [part.content for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]
