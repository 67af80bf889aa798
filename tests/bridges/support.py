import asyncio
import hmac
import inspect
import time

from pydantic_ai_harness import AskUser

from tests.support.scripted import agent_with


async def until(check, patience=60):
    """Poll what offers no event to wait on, until `check` gives something true."""
    async with asyncio.timeout(patience):
        while True:
            result = check()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(0.02)


async def settled(session):
    """The session's outbox, once nothing runs and nothing is owed."""

    async def quiet():
        status = await session.status()
        return not status.owed and (status.state == "idle" or status.parked)

    await until(quiet)
    return await session.outbox()


class Inbox(list):
    """A destination that raises each of `troubles` in turn, and then keeps what it is given."""

    def __init__(self, *troubles):
        self.troubles, self.attempts = list(troubles), []

    async def __call__(self, reply):
        self.attempts.append(reply)
        if self.troubles:
            raise self.troubles.pop(0)
        self.append(reply)

    @property
    def told(self):
        return [(reply.outcome or reply.type, [message.text for message in reply.messages]) for reply in self]


def hub_signature(secret, body):
    return "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()


def slack_headers(secret, body, age=0):
    sent = str(int(time.time()) - age)
    signature = hmac.digest(secret.encode(), f"v0:{sent}:".encode() + body, "sha256").hex()
    return {"X-Slack-Request-Timestamp": sent, "X-Slack-Signature": f"v0={signature}"}


def asking_agent(model, *capabilities):
    """Its `deploy` needs approval, and it can ask questions."""
    agent = agent_with(model, capabilities=[AskUser(answerer=None), *capabilities])

    @agent.tool_plain(requires_approval=True)
    def deploy(to: str) -> str:
        return f"deployed to {to}"

    return agent


def question(header, *labels, **more):
    options = [{"label": label, "description": f"about {label}"} for label in labels]
    return {"header": header, "question": f"Which {header}?", "options": options, **more}
