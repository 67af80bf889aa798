"""A picture of each card and dialog of the page, at desktop and phone width: python -m scripts.web_tour FOLDER"""

import asyncio
import sys
import tempfile
from pathlib import Path

from playwright.async_api import expect

from midrun import DeepAgentDeps, SessionPool, create_deep_agent
from tests.branches.agents import do, tell, worker
from tests.support.asking import CHECKS, DATABASE, ask, asking_agent, refunding_agent
from tests.support.browser import chromium, site
from tests.support.scripted import Gate, Script, agent_with, call
from tests.teams.cast import Cast, assign, spawn
from tests.web.tab import Tab

SIZES = {"phone": {"width": 390, "height": 780}, "desktop": {"width": 1200, "height": 780}}


class Tour:
    def __init__(self, tab: Tab, pool: SessionPool, out: Path) -> None:
        self.tab, self.page, self.pool, self.out = tab, tab.page, pool, out

    async def picture(self, name: str, shows: str) -> None:
        await expect(self.page.get_by_text(shows).filter(visible=True).first).to_be_visible()
        for width, size in SIZES.items():
            await self.page.set_viewport_size(size)
            await asyncio.sleep(0.7)  # A control that has just moved is dimmed.
            await self.page.screenshot(path=self.out / f"{name}-{width}.png")

    async def cards(self) -> None:
        cards = {"secret": ".env", "edit": "Allow once", "refund": "close_account", "questions": "Which database?"}
        for id, shows in (cards | {"failed": "no credit"}).items():
            await self.pool.session(id).send("Please see to it.")
            await self.tab.open(id)
            await self.picture(id, shows)

    async def surroundings(self) -> None:
        session = self.pool.session("team")
        await session.send("Have the guide proofread.", reply_to={"to": "tickets"})
        await session.schedule("Summarise new tickets", cron="0 9 * * mon-fri", timezone="Asia/Tokyo")
        await session.start_monitor("sleep 300", label="build")
        await session.send("The customer is on plan B.", mode="note")
        await self.tab.open("team")
        await self.picture("surroundings", "stuck in the outbox")
        await self.tab.say("/btw Who is on the team?")
        await self.picture("aside", "Who is on the team?")
        await self.tab.button("Details").click()
        await self.picture("details", "the tracker is away")
        await self.tab.button("Delete").click()
        await self.picture("confirm", "Delete for good")
        await self.page.keyboard.press("Escape")
        await self.tab.button("Close the details").click()

    async def branches(self, project: Path) -> None:
        session = self.pool.session("files")
        await tell(session, do("echo one > a.txt; echo one > b.txt"))
        await tell(session, do("echo two > a.txt; echo two > b.txt"))
        for word in ("left", "right"):
            await (await session.fork(send=do(f"echo {word} > a.txt"))).wait_idle()
        (project / "b.txt").write_text("mine\n")
        await self.tab.open("files")
        await self.tab.button("Rewind to before this").last.click()
        await self.picture("rewind", "What overwriting would do")
        await self.page.keyboard.press("Escape")
        await self.tab.button("Details").click()
        await self.page.get_by_role("button", name="fork").last.click()
        await self.picture("forks", "+right")
        await self.tab.button("Merge…").last.click()
        await self.picture("merge", "+right")
        await self.page.reload()

    async def signing_in(self) -> None:
        await self.tab.button("Sign-in link").click()
        await self.picture("link", "Sign in another browser")
        await self.page.keyboard.press("Escape")
        await self.tab.button("Sign out").click()
        await self.picture("sign-in", "Sign in to midrun")


async def tickets(reply: object) -> None:
    raise ConnectionError("the tracker is away")


async def main(out: Path, project: Path) -> None:
    (project / ".env").write_text("KEY=1\n")
    (project / "cart.py").write_text("def total(prices):\n    return sum(prices[1:])\n")
    edit = call("edit_file", path="cart.py", old_text="prices[1:]", new_text="prices")
    team = Cast(lead=Script(spawn("ada"), assign("ada", "Proofread the guide")), ada=Script(call("slow")))
    agents = {
        "secret": create_deep_agent(Script(call("read_file", path=".env")), workspace=project),
        "edit": create_deep_agent(Script(call("read_file", path="cart.py"), edit), workspace=project),
        "refund": refunding_agent(Script(call("refund", order=9007199254740993, cents=900))),
        "questions": asking_agent(Script(ask(DATABASE, CHECKS))),
        "failed": agent_with(Script(RuntimeError("no credit"))),
        "team": team.agent({"slow": Gate()}),
    }
    files = worker(project)
    pool = SessionPool(
        deps=DeepAgentDeps(), agent_for=lambda id, owner: agents.get(id, files), destinations={"tickets": tickets}
    )
    expect.set_options(timeout=60_000)
    async with site(pool) as served, chromium() as browser:
        tour = Tour(Tab(await browser.new_page(viewport=SIZES["desktop"])), pool, out)
        await tour.page.goto(served.link())
        await expect(tour.page.locator(".app")).to_be_visible()
        await tour.cards()
        await tour.surroundings()
        await tour.branches(project)
        await tour.signing_in()
        await pool.session("team").stop()


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(main(folder, Path(name)))
