"""`midrun demo --web` and `midrun web`, as a user runs them."""

import signal

import pytest
from playwright.async_api import expect

from tests.support.commands import Running, eventually, midrun
from tests.web.tab import FOLLOW_UP

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_the_demo_opens_a_browser_and_needs_no_key(visit, tmp_path):
    opened = tmp_path / "opened"
    with Running("demo", "--web", "--pace", "0", cwd=tmp_path, BROWSER=f"sh -c 'echo $0 > {opened}' %s") as demo:
        printed = demo.served_url()
        link = eventually(lambda: opened.exists() and opened.read_text().strip())
        assert link != printed  # Each works once.
        tab = await visit(link)
        await tab.page.locator(".offer").click()
        await tab.box.press("Enter")
        await expect(tab.page.locator(".diff > .added").first).to_be_visible()
        await tab.say("Write a changelog.", FOLLOW_UP)
        await expect(tab.page.locator(".tool.done", has_text="CHANGELOG")).to_be_visible()
        await tab.button("Fork from before this").first.click()
        await tab.page.get_by_label("What the fork should try").fill("Write a changelog.")
        await tab.button("Start a fork").click()
        await expect(tab.page.locator("article .diff > .added")).to_have_text(["+- Write a changelog."])
        demo.process.send_signal(signal.SIGINT)
        demo.wait()
    assert "Traceback" not in demo.output


async def test_a_server_that_is_killed_comes_back_at_the_same_address_with_nothing_lost(visit, tmp_path):
    command = ("web", "--no-open", "--agent", "tests.web.echo:agent")
    with Running(*command, cwd=tmp_path) as first:
        tab = await visit(first.served_url())
        await tab.say("one")
        await expect(tab.answers).to_have_text(["heard one"])
        await expect(tab.now).to_have_count(0)
        token = await tab.page.evaluate("JSON.parse(localStorage['midrun:/:token'])")
    await tab.say("two")
    await tab.box.fill("a draft")
    with Running(*command, cwd=tmp_path) as second:
        second.served_url()
        again = midrun("web", "--no-open", cwd=tmp_path).stderr
        assert "what was already running here" in again
        await tab.page.goto(again.split()[2])
        await expect(tab.answers).to_have_text(["heard one", "heard one, two"])
        await expect(tab.box).to_have_value("a draft")
    assert token not in first.output + second.output
