"""The page as a test uses it."""

import asyncio
import io

from PIL import Image
from playwright.async_api import expect

from tests.support.scripted import Gate, Script, agent_with, call

PATIENCE_MS = 30_000
FOLLOW_UP, INTERRUPT = "Alt+Enter", "Control+Shift+Enter"


class Tab:
    def __init__(self, page):
        self.page = page
        self.box = page.get_by_label("Message", exact=True)
        self.said = page.locator(".said > p")
        self.marks = page.locator(".said .mark > h2")
        self.answers = page.locator(".answer .markdown")
        self.waiting = page.locator(".lane .ticket-text")
        self.now = page.locator(".now")
        self.toast = page.get_by_role("status")

    async def open(self, session):
        await self.page.evaluate("session => { location.hash = new URLSearchParams({session}) }", session)
        await expect(self.page.locator("main")).to_have_attribute("data-session", session)

    async def say(self, text, key="Enter"):
        await self.box.fill(text)
        await self.box.press(key)

    async def begin(self, gate):
        """Start the turn of a `working` agent, and wait until the page shows its tool."""
        await self.say("task")
        await gate.arrival()
        await expect(self.now).to_contain_text("Running slow")

    def lane(self, name):
        return self.page.get_by_role("region", name=name).locator(".ticket-text")

    def ticket(self, text):
        return self.page.locator(".ticket", has=self.page.get_by_text(text, exact=True))

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)


def working(*later):
    """An agent whose first step is a tool that waits at a gate. It gives the agent, its model and the gate."""
    model, gate = Script(call("slow"), *later), Gate()
    return agent_with(model, {"slow": gate}), model, gate


async def idle(session):
    return await asyncio.wait_for(session.wait_idle(), 30)


def png(width):
    Image.new("RGB", (width, 5), "red").save(data := io.BytesIO(), "PNG")
    return data.getvalue()
