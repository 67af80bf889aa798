"""Answers, going back, forks, teammates, clocks, the outbox and the list of sessions."""

import pytest
from fastapi import FastAPI
from playwright.async_api import expect
from pydantic_ai.messages import ToolReturnPart

from midrun import SessionPool, create_app
from midrun.apps.server.serving import serving
from midrun.coder.agent import DeepAgentDeps, create_deep_agent
from tests.branches.agents import do, tell, worker
from tests.support.asking import CHECKS, DATABASE, ask, asking_agent, results
from tests.support.browser import TOKEN
from tests.support.scripted import Gate, Script, agent_with, call
from tests.teams.cast import Cast, assign, spawn
from tests.web.tab import idle

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_an_edit_is_approved_from_its_diff_and_a_command_refused_with_a_reason(start, tmp_path):
    (tmp_path / "a.sql").write_text("-- old\nselect 1;\n")
    model = Script(
        call("read_file", path="a.sql"),
        call("edit_file", path="a.sql", old_text="-- old", new_text="-- new"),
        call("shell", command="touch safe\u202egpj.sh"),
    )
    tab, session = await start(create_deep_agent(model, workspace=tmp_path), deps=DeepAgentDeps())
    await tab.say("task")
    card = tab.page.locator(".ask")
    await expect(card.locator(".removed, .added")).to_have_text(["--- old", "+-- new"])
    await tab.button("Allow in this session").click()
    await expect(card).to_contain_text("touch safe\\u202egpj.sh")
    await expect(tab.page.locator(".tool .diff-size")).to_have_text("+1 \N{MINUS SIGN}1")
    await tab.page.get_by_label("Reason for refusing").fill("use git")
    await tab.page.keyboard.press("Enter")
    await expect(tab.answers).to_have_text(["done"])
    assert (tmp_path / "a.sql").read_text() == "-- new\nselect 1;\n"
    assert "use git" in results(model.requests[-1])[-1]
    assert (await session.status()).config.allow


async def test_questions_and_an_outside_result_are_answered(start):
    model = Script(ask(DATABASE, CHECKS), call("payment"))
    tab, _ = await start(asking_agent(model))
    await tab.say("task")
    await tab.page.get_by_label("Lint").check()
    await tab.page.get_by_label("Tests").check()
    await expect(tab.button("Answer")).to_be_disabled()
    await tab.page.get_by_label("Your own answer to Database").fill("DuckDB")
    await tab.button("Answer").click()
    await tab.page.get_by_label("Result").fill('{"paid": true}')
    await tab.button("Answer").click()
    await expect(tab.answers).to_have_text(["done"])
    assert results(model.requests[-1]) == [{"Database": ["DuckDB"], "Checks": ["Lint", "Tests"]}, {"paid": True}]


async def test_a_subagent_is_steered_from_the_box(start, tmp_path):
    gate = Gate(call("list_files"))
    model = Script(call("delegate_task", agent_name="self", task="look around"), gate)
    tab, session = await start(create_deep_agent(model, workspace=tmp_path), deps=DeepAgentDeps())
    await tab.say("task")
    await gate.arrival()
    await tab.page.get_by_label("To", exact=True).select_option(label="To subagent: look around")
    await tab.say("only the top")
    await expect(tab.page.locator(".said.claimed")).to_contain_text("handed over, for its next request")
    gate.open()
    await idle(session)
    await expect(tab.marks).to_have_text(["You", "Steer to a subagent"])
    assert model.seen[2] == ["look around", "[steering] only the top"]


async def test_a_rewind_shows_what_it_would_do_and_can_be_undone(start, tmp_path):
    tab, session = await start(worker(tmp_path))
    await tell(session, first := do("echo one > a.txt"))
    await tell(session, second := do("echo two > a.txt"))
    await expect(tab.answers).to_have_count(2)
    await tab.button("Rewind to before this").last.click()
    dialog = tab.page.get_by_role("dialog")
    await expect(dialog.locator(".diff > :is(.removed, .added)")).to_have_text(["-two", "+one"])
    assert (tmp_path / "a.txt").read_text() == "two\n"
    await tab.button("Rewind", dialog).click()
    await expect(tab.said).to_have_text([first])
    await expect(tab.box).to_have_value(second)
    assert (tmp_path / "a.txt").read_text() == "one\n"

    await tab.button("Undo").click()
    await expect(tab.said).to_have_text([first, second])
    assert (tmp_path / "a.txt").read_text() == "two\n"


async def test_forks_stand_side_by_side_and_one_is_merged(start, tmp_path):
    tab, session = await start(worker(tmp_path))
    await tell(session, first := do("echo base > a.txt"))
    await tab.button("Details").click()
    await tab.button("Try another way in a fork").click()
    idea, columns = tab.page.get_by_label("What the fork should try"), tab.page.get_by_role("article")
    for word in ("left", "right"):
        await idea.fill(do(f"echo {word} > a.txt"))
        await tab.button("Start a fork").click()
        await expect(idea).to_have_value("")
    await expect(columns.locator(".markdown")).to_have_text(["did 1", "did 1"])
    await expect(columns.locator(".diff > .added")).to_have_text(["+left", "+right"])
    left, right = [await each.bounding_box() for each in await columns.all()]
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]

    await tab.button("Merge…", columns.last).click()
    await tab.button("Merge").click()
    await expect(tab.said).to_have_text([first, do("echo right > a.txt")])
    assert (tmp_path / "a.txt").read_text() == "right\n"


async def test_a_teammate_is_opened_and_steered(start):
    gate = Gate()
    cast = Cast(lead=Script(spawn("ada"), assign("ada", "dig")), ada=Script(call("slow")))
    tab, _ = await start(cast.agent({"slow": gate}))
    await tab.say("task")
    await tab.page.get_by_role("link", name="ada: working").click()
    await expect(tab.now).to_contain_text("Running slow")
    await tab.say("deeper")
    await expect(tab.waiting).to_have_text(["deeper"])
    gate.open()
    await expect(tab.answers).to_have_text(["done"])
    assert "[steering] deeper" in cast.heard("ada")
    await tab.page.get_by_role("link", name="Its lead").click()
    await expect(tab.page.get_by_role("link", name="ada: idle")).to_be_visible()


async def test_a_monitor_a_schedule_and_a_stuck_reply_are_shown_and_dealt_with(start):
    tries, sent = Gate(), []

    async def tickets(reply):
        if not tries.opened.is_set():
            raise ConnectionError("the tracker is away")
        sent.append(reply.output)

    tab, session = await start(agent_with(Script()), destinations={"tickets": tickets})
    await session.send("task", reply_to={"to": "tickets"})
    await session.schedule("check again", after=3 * 3600)
    await session.start_monitor("sleep 300", label="build")
    await expect(tab.button("1 monitor")).to_be_visible()
    await expect(tab.button("1 schedule")).to_be_visible()
    await tab.button("1 effect stuck in the outbox").click()
    await expect(tab.page.get_by_role("region", name="Outbox")).to_contain_text("the tracker is away")
    await expect(tab.page.get_by_role("region", name="Outbox")).to_contain_text("The reply to tickets is still")
    await expect(tab.page.get_by_role("region", name="Schedules")).to_contain_text("in 3 h")
    tries.open()
    await tab.button("Try again").click()
    await tab.button("Cancel", tab.page.get_by_role("region", name="Schedules")).click()
    await tab.button("Stop build").click()
    await expect(tab.page.locator(".around > *")).to_have_count(0)
    assert (sent, await session.schedules(), (await session.monitors())[0].live) == (["done"], [], False)


async def test_settings_are_saved_and_a_session_is_deleted(start):
    tab, session = await start(agent_with(Script()))
    await tell(session, "task")
    await tab.button("Details").click()
    await tab.page.get_by_text("Model and permissions").click()
    await tab.page.get_by_label("Budget in dollars").fill("2.5")
    await tab.page.keyboard.press("Enter")
    await expect(tab.page.get_by_role("region", name="Cost")).to_contain_text("The budget is $2.50.")
    async with tab.page.expect_download() as download:
        await tab.button("Download").click()
    assert (await (await download.value).path()).read_text() == await session.history_json(True)
    await tab.button("Delete").click()
    await tab.button("Delete for good").click()
    await expect(tab.page.get_by_text("No sessions yet.")).to_be_visible()
    assert await tab.site.target.sessions() == []


async def test_sessions_that_need_a_person_come_first_however_old_and_search_finds_any(serve, visit):
    served = await serve(pool := SessionPool(asking_agent(Script(call("deploy", to="x")))))
    await pool.session("old").send("Needs a yes")
    async for event in pool.session("old").events(0):
        if event.type == "approval_requested":
            break
    await tell(pool.session("cafe"), "Fix the Café menu")
    for number in range(101):
        await pool.session(f"s{number}").schedule("later", after=3600)
    tab = await visit(served.link())
    rows = tab.page.get_by_role("navigation").get_by_role("link")
    await expect(rows).to_have_count(101)
    await expect(rows.first).to_contain_text("Needs a yes1 approval waiting")
    await expect(tab.button("Allow once")).to_be_visible()
    await expect(tab.page).to_have_title("● Needs a yes · midrun")
    await tab.page.get_by_label("Search sessions").fill(" MENU cafe")
    await expect(rows).to_have_count(1)
    await rows.click()
    await expect(tab.said).to_have_text(["Fix the Café menu"])


async def test_a_long_conversation_opens_at_its_end_and_pages_back(serve, visit):
    steps = [[f"step {number}", call("work")] for number in range(34)]
    served = await serve(pool := SessionPool(agent_with(Script(*steps))))
    await tell(session := pool.session("s"), "task")
    assert isinstance((await session.history())[-60].parts[0], ToolReturnPart)  # A page begins between call and result.
    tab = await visit(served.link())
    await expect(tab.answers).to_have_count(30)
    await expect(tab.answers.last).to_be_in_viewport()
    await tab.page.get_by_role("button", name="Show earlier").click()
    await expect(tab.answers).to_have_text([*(text for text, _ in steps), "done"])
    await expect(tab.page.locator(".tool.done")).to_have_count(34)
    await expect(tab.page.get_by_text("step 5", exact=True)).to_be_in_viewport()


async def test_a_mounted_page_shows_a_compacted_conversation_and_where_the_rest_is(visit):
    async with SessionPool(agent_with(Script(then="word " * 2_000))) as pool:
        for number in range(6):
            await tell(pool.session("s"), f"question {number}")
        assert await pool.session("s").compact()
        (host := FastAPI()).mount("/my/agent", app := create_app(pool, token=TOKEN))
        async with serving(host, "127.0.0.1", 0) as url:
            tab = await visit(f"{url}/my/agent{app.state.links.make(TOKEN)}")
            await expect(tab.page.locator(".note")).to_contain_text("compacted. Download, in Details")
            await tab.say("more")
            await expect(tab.said.last).to_have_text("more")
            await tab.page.close()
