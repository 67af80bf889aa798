"""An editor made of the protocol's own client, which keeps what it is shown."""

import asyncio
from itertools import groupby

from acp import schema

_SPEAKERS = {"user_message_chunk": "user", "agent_message_chunk": "agent", "agent_thought_chunk": "thought"}


class Editor:
    """`agent` is its connection. It gives `answers` in turn to the permissions asked, and then leaves them open."""

    def __init__(self, folder):
        self.folder, self.id = str(folder), None
        self.updates, self.asked, self.answers = [], [], []
        self.taken_back = 0
        self._changed = asyncio.Event()

    def on_connect(self, agent):
        self.agent = agent

    async def session_update(self, session_id, update, **others):
        self.updates.append(update)
        self._changed.set()

    async def request_permission(self, session_id, tool_call, options, **others):
        self.asked.append((tool_call, options))
        self._changed.set()
        try:
            answer = self.answers.pop(0) if self.answers else await asyncio.Future()
        except asyncio.CancelledError:
            self.taken_back += 1
            self._changed.set()
            raise
        if isinstance(answer, Exception):
            raise answer
        chosen = answer and schema.AllowedOutcome(outcome="selected", option_id=answer)
        return schema.RequestPermissionResponse(outcome=chosen or schema.DeniedOutcome(outcome="cancelled"))

    async def new(self, servers=()):
        opened = await self.agent.new_session(cwd=self.folder, mcp_servers=list(servers))
        self.id = opened.session_id
        return opened

    async def load(self, id):
        self.id, self.updates = id, []
        return await self.agent.load_session(cwd=self.folder, session_id=id, mcp_servers=[])

    def prompt(self, *blocks):
        """A task, which gives the reason that the prompt stopped."""

        async def prompt():
            content = [
                schema.TextContentBlock(type="text", text=block) if isinstance(block, str) else block
                for block in blocks
            ]
            return (await self.agent.prompt(session_id=self.id, prompt=content)).stop_reason

        return asyncio.create_task(prompt())

    async def steer(self, text, **steering):
        params = {"sessionId": self.id, "prompt": [{"type": "text", "text": text}], "_meta": {"steering": steering}}
        return (await self.agent.ext_method("session/steering", params))["outcome"]

    async def until(self, check):
        async with asyncio.timeout(30):
            while not check():
                self._changed.clear()
                await self._changed.wait()

    async def sees(self, text):
        await self.until(lambda: any(text in line for line in self.shown))

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    @property
    def shown(self):
        """A line for each message, and for each call as it stands now."""
        states = {update.tool_call_id: update.status for update in self.updates if getattr(update, "status", None)}
        drawn = [update for update in self.updates if update.session_update in (*_SPEAKERS, "tool_call")]
        lines = []
        for _, (first, *rest) in groupby(drawn, lambda each: getattr(each, "message_id", None) or id(each)):
            if speaker := _SPEAKERS.get(first.session_update):
                text = "".join(each.content.text for each in (first, *rest))
                lines.append("note: " + text.strip("`\n") if text.startswith("\n\n```") else f"{speaker}: {text}")
            else:
                lines.append(f"{first.title} ({states[first.tool_call_id]})")
        return lines
