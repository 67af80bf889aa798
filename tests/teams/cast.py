"""One agent whose scripted model plays the lead or a member, as its instructions say."""

import asyncio
import re
from collections import defaultdict

from pydantic_ai.messages import ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from midrun import Teams, events
from tests.support.scripted import Script, agent_with, call, user_texts


class Cast(FunctionModel):
    """`cast["alice"]` is alice's `Script`. Anyone without one just answers."""

    def __init__(self, **scripts):
        super().__init__(stream_function=self._stream)
        self.scripts = defaultdict(Script, scripts)
        self.instructions = {}

    def __getitem__(self, name):
        return self.scripts[name]

    async def _stream(self, messages, info):
        found = re.search(r"You are (\S+), a member", info.instructions or "")
        name = found[1] if found else "lead"
        self.instructions[name] = info.instructions
        async for part in self.scripts[name]._stream(messages, info):
            yield part

    def agent(self, tools=None, **limits):
        return agent_with(self, tools, capabilities=[Teams(**limits)])

    def heard(self, name):
        """All that was said to it, as of its last request."""
        return "\n".join(user_texts(self[name].requests[-1])) if self[name].requests else ""

    def results(self, name):
        return results(self[name].requests[-1])


def results(messages):
    return [part.content for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]


def spawn(*names, **fields):
    return call("spawn_team", team_name="crew", members=[{"name": name, **fields} for name in names])


def say(to, text):
    return call("message_teammate", member_name=to, message=text)


def assign(to, text):
    return call("assign_task", member_name=to, task_description=text)


async def settled(lead):
    return await asyncio.wait_for(lead.wait_team(), 60)


async def until(lead, wanted):
    """The team, once `wanted` is true of its members by name."""
    async with asyncio.timeout(60):
        while not ((team := await lead.team()) and wanted({member.name: member for member in team.members})):
            await asyncio.sleep(0.02)
    return team


async def limit_notice(session):
    async with asyncio.timeout(60):
        async for event in session.events(after=0):
            if isinstance(event, events.Notice) and event.kind == "limit":
                return event
    raise AssertionError("the events ended with no notice of a limit")


async def member(lead, name):
    return lead.teammate(next(each.session for each in (await lead.team()).members if each.name == name))
