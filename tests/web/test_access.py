"""The page at phone width, in both colour schemes, and as a screen reader meets it."""

import pytest
from playwright.async_api import expect

from midrun import SessionPool
from tests.branches.agents import do, tell, worker
from tests.support.asking import CHECKS, DATABASE, ask, asking_agent
from tests.support.node import installed
from tests.support.scripted import Script, call
from tests.web.tab import FOLLOW_UP, Tab, idle, working

pytestmark = pytest.mark.asyncio(loop_scope="module")

WIDE, PHONE = {"width": 1200, "height": 800}, {"width": 320, "height": 640}
AUDIT = """async () => (await axe.run({resultTypes: ["violations"]})).violations.flatMap(
    ({id, nodes}) => nodes.map(node => `${id}: ${node.html} ${node.failureSummary}`))"""
CUT_OFF = """() => [...document.querySelectorAll("button, input, textarea, p, pre, table, a")].filter(each => {
    const {left, right} = each.getBoundingClientRect();
    return each.checkVisibility() && !each.closest(".unseen, .skip") && (left < 0 || right > innerWidth);
}).map(each => each.outerHTML)"""


@pytest.fixture(scope="module")
def audit():
    """Run all of axe-core's rules, wide in the light scheme and narrow in the dark."""
    axe = (installed("axe-core@4.14.1") / "node_modules/axe-core/axe.min.js").read_text()

    async def audit(page):
        if not await page.evaluate("'axe' in window"):
            await page.evaluate(axe)
        for scheme, size in (("dark", PHONE), ("light", WIDE)):
            await page.emulate_media(color_scheme=scheme)
            await page.set_viewport_size(size)
            assert await page.evaluate(AUDIT) + await page.evaluate(CUT_OFF) == [], scheme

    return audit


async def test_signing_in_and_an_empty_session(serve, visit, audit):
    tab = await visit((served := await serve(SessionPool(working()[0]))).url)
    await tab.page.get_by_label("Token").wait_for()
    await audit(tab.page)
    await tab.page.goto(served.link())
    await tab.page.get_by_text("Give the agent a task").wait_for()
    await audit(tab.page)


async def test_a_conversation_with_its_asks_and_its_queue(start, audit):
    text = f"### Plan\n\n[A link](https://example.com) {'wide' * 60}\n\n|{'column|' * 20}\n|{'-|' * 20}"
    tab, _ = await start(asking_agent(Script([text, call("deploy", to="x"), ask(DATABASE, CHECKS)])))
    await tab.say("task")
    await tab.button("Allow once").wait_for()
    await tab.say("later", FOLLOW_UP)
    await tab.say("long" * 60)
    await expect(tab.waiting).to_have_count(2)
    for words in ("Approval needed: deploy", "Answer needed", "follow-up queued: later"):
        await expect(tab.page.get_by_role("log")).to_contain_text(words)
    await audit(tab.page)


async def test_the_details_and_a_dialog(start, audit, tmp_path):
    tab, session = await start(worker(tmp_path))
    await tell(session, do("echo one > a.txt"))
    await tab.button("Details").click()
    await tab.page.get_by_text("Model and permissions").click()
    await tab.page.get_by_text("Checkpoints").click()
    await (rewind := tab.button("Rewind to 1")).wait_for()
    await audit(tab.page)
    await tab.page.set_viewport_size(PHONE)
    await expect(tab.box).to_be_hidden()
    await tab.page.set_viewport_size(WIDE)
    await rewind.click()
    await tab.page.get_by_role("dialog").locator(".diff").wait_for()
    await audit(tab.page)
    await tab.page.keyboard.press("Escape")
    await expect(rewind).to_be_focused()


async def test_a_finger_sends_promotes_and_changes_session(serve, browser):
    agent, model, gate = working()
    served = await serve(pool := SessionPool(agent))
    async with await browser.new_page(viewport=PHONE, has_touch=True, is_mobile=True) as page:
        tab = Tab(page)
        await page.goto(served.link())
        await tab.say("two")
        await page.keyboard.type("lines")
        await page.get_by_role("button", name="Send").tap()
        await expect(tab.now).to_contain_text("Running slow")
        await tab.box.fill("later")
        await tab.button("Follow up").tap()
        await tab.button("Actions").tap()
        await tab.button("To steers").tap()
        await expect(tab.lane("Steers")).to_have_text(["later"])
        assert await page.evaluate(CUT_OFF) == []
        gate.open()
        await idle(pool.session((await pool.sessions())[0].id))
        assert model.seen[-1] == ["two\nlines", "[steering] later"]
        await tab.button("Sessions").tap()
        await tab.button("New session").tap()
        await expect(page.get_by_text("Give the agent a task")).to_be_in_viewport()
