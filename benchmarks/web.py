"""How large the web page is, and how fast it opens a long session and takes typing there."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from benchmarks.measure import Result, compare
from midrun import SessionPool
from midrun.kernel.rules import history
from tests.support.browser import chromium, site

_SHORT, _LONG = 50, 5_000
_LIMIT_KIB = 150
_LAST_WORDS = "That is all."

# The time from the start of the navigation until the frame with the last answer has been drawn.
_WATCH = f"""window.opened = new Promise((resolve) => new MutationObserver((_, observer) => {{
    if (!document.querySelector(".line > :last-child")?.textContent.includes("{_LAST_WORDS}")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
}}).observe(document, {{childList: true, subtree: true}}))"""
# For each key, the time from its press until the next frame has been drawn.
_TIME_KEYS = """() => {
    window.delays = [];
    addEventListener("keydown", ({timeStamp}) =>
        requestAnimationFrame(() => setTimeout(() => delays.push(performance.now() - timeStamp))));
}"""
_FETCHED = """async () => {
    await document.fonts.ready;
    const files = performance.getEntriesByType("resource").filter(({name}) => name.includes("/static/"));
    const sizes = new Map([...performance.getEntriesByType("navigation"), ...files].map(
        ({name, encodedBodySize}) => [name, encodedBodySize]));
    return [...sizes.values()].reduce((sum, size) => sum + size);
}"""


def _agent() -> Agent[None, str]:
    def answer(so_far, info):
        if len(so_far) == _SHORT - 1:
            return ModelResponse([TextPart(_LAST_WORDS)])
        return ModelResponse([TextPart("I read **two** files:\n\n- `a.py`\n- `b.py`"), ToolCallPart("look", {})])

    agent = Agent(FunctionModel(answer))
    agent.tool_plain(name="look")(lambda: "a line of output\n" * 20)
    return agent


async def _repeat(tx) -> None:
    """One real turn, stored again and again. Running thousands of steps would take many minutes."""
    history.append(tx, await history.read(tx) * (_LONG // _SHORT - 1))


async def opening() -> AsyncIterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        pool = SessionPool(_agent(), store=f"sqlite:///{Path(folder, 'sessions.db')}")
        async with site(pool) as served, chromium() as browser:
            for session in map(pool.session, ("short", "long")):
                await session.send("go on")
                await session.wait_idle()
            await session._store.transact("long", _repeat)
            assert [len(await pool.session(id).history()) for id in ("short", "long")] == [_SHORT, _LONG]

            page = await browser.new_page()
            await page.add_init_script(_WATCH)
            await page.goto(served.link())
            await page.evaluate("opened")
            size = await page.evaluate(_FETCHED) / 1024
            work = "The web page as a browser first fetches it, compressed"
            yield Result(work, size, _LIMIT_KIB, "the limit", "KiB", size / _LIMIT_KIB, at_most=1)

            async def opens(id: str) -> float:
                await page.goto("about:blank")
                await page.goto(f"{served.url}/#session={id}")
                return await page.evaluate("opened")

            work = f"Opening {_LONG:,} messages in Chromium, on SQLite"
            against = f"{_SHORT} messages"
            yield await compare(work, lambda: opens("long"), against, lambda: opens("short"), "ms", 15, at_most=2)

            async def types(id: str) -> float:
                await opens(id)
                await page.evaluate(_TIME_KEYS)
                await page.get_by_label("Message", exact=True).press_sequentially("the quick brown fox", delay=60)
                return statistics.median(await page.evaluate("delays"))

            work = f"Keystroke to screen on the page, {_LONG:,} messages"
            yield await compare(work, lambda: types("long"), against, lambda: types("short"), "ms", 7, at_most=2)
