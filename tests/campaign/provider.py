"""The campaign's agent. Its model logs every request, and works, stalls and fails at random."""

import asyncio
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic_ai import Agent
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelRequest, ModelResponse, UserPromptPart

from tests.support.scripted import Script, call, user_texts

TOKEN = re.compile(r"\bm\d+v\d+\b")
"""Each message's text is its number and how often it has been edited."""


@dataclass
class Request:
    messages: list
    completed_at: datetime | None = None


class Provider:
    def __init__(self, random, counts):
        self.requests: list[Request] = []
        self.deployed = []
        self.calm = False
        """Whether the faults are over."""
        self._random, self._counts = random, counts
        self.agent = Agent(Script(then=self._respond), capabilities=[ProcessHistory(self._compact)])
        self.agent.tool_plain(name="work")(self._work)
        self.agent.tool_plain(name="deploy", requires_approval=True)(self._deploy)

    async def _dawdle(self):
        for _ in range(self._random.randrange(6)):
            await asyncio.sleep(self._random.choice([0, 0, 0, 0.002]))

    def _respond(self, messages):
        request, number, roll = Request(list(messages)), len(self.requests), self._random.random()
        self.requests.append(request)
        steps = [lambda _: self._dawdle(), f"response {number}.", lambda _: self._dawdle()]
        if self.calm:
            pass
        elif roll < 0.05:
            self._counts["model errors"] += 1
            steps.insert(self._random.choice([0, 3]), RuntimeError("overloaded"))
        elif roll < 0.35:
            steps += [call("work") for _ in range(self._random.randint(1, 3))]
        elif roll < 0.42:
            steps += [call("deploy", number=number), call("work")]
        return [*steps, lambda _: setattr(request, "completed_at", datetime.now(UTC))]

    async def _work(self) -> str:
        await self._dawdle()
        return "[steering] a tool result that only looks like a message"

    async def _deploy(self, number: int) -> str:
        self.deployed.append(number)
        return "deployed"

    async def _compact(self, messages):
        """Sum up what has been answered and, as a careless compactor would, drop whatever is newer."""
        if len(messages) < 14 or self._random.random() < 0.5:
            return messages
        self._counts["compactions"] += 1
        await self._dawdle()
        answered = max(index for index, message in enumerate(messages) if isinstance(message, ModelResponse))
        said = TOKEN.findall(" ".join(user_texts(messages[:answered])))
        return [ModelRequest([UserPromptPart(f"summary {self._counts['compactions']}: {' '.join(said)}")])]
