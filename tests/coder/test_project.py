"""Settings, trust, and what a folder brings."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from midrun import InvalidMessageError, create_deep_agent, events
from midrun.coder import prompts
from midrun.coder.project import Project
from tests.coder.support import MCP_SERVER, returns, run, shell, working, write
from tests.support.scripted import Script, call, next_event

SERVERS = {"tickets": {"command": sys.executable, "args": ["server.py"]}, "broken": {"command": "./absent"}}
SET_UP = {
    "AGENTS.md": "Indent with three spaces.",
    ".agents/skills/release/SKILL.md": "---\nname: release\ndescription: Cut a release.\n---\nTag it first.",
    ".agents/prompts/review.md": "Review it.",
    "server.py": MCP_SERVER,
    ".mcp.json": "\ufeff" + json.dumps({"mcpServers": SERVERS}),
    "midrun.toml": "[permissions]\nallow = ['shell(touch *)']",
}


async def test_nothing_from_a_folder_is_used_until_it_is_trusted_and_then_all_is(repo, config):
    write(repo, SET_UP)
    write(config, {"AGENTS.md": "Be terse.", "skills/mine/SKILL.md": "---\nname: mine\ndescription: My way.\n---\nX"})
    project, model = Project(repo), Script(shell("touch made"))
    agent = create_deep_agent(model, workspace=repo, project=project)
    await agent.run("go")
    sent = str(model.requests)
    assert "Be terse." in sent and "three spaces" not in sent and "Cut a release" not in sent
    assert "My way." in sent and not (repo / "made").exists() and not (repo / "started").exists()
    assert prompts.find(project.prompt_folders()) == {}
    assert (
        "midrun.toml, .mcp.json, AGENTS.md, .agents/skills, .agents/prompts are not used" in project.distrust_notice()
    )

    project.trust()
    model.steps = [[call("load_capability", id="release"), call("tickets_look"), call("tickets_change")]]
    model.steps.append(shell("touch made"))
    results = {part.tool_name: part for part in returns((await agent.run("go")).all_messages())}
    sent = str(model.requests[-1])
    assert "Be terse." in sent and "three spaces" in sent and "Tag it first" in sent and (repo / "made").exists()
    assert (results["tickets_look"].content, results["tickets_change"].outcome) == ("from the server", "denied")
    assert list(prompts.find(project.prompt_folders())) == ["review"]

    model.steps = [call("tickets_change")]
    async with working(agent) as (session, listener):
        asked = await next_event(listener, events.ApprovalRequested)
        await session.approve(asked.id)
        problems = (await session.wait_idle()).config.problems
        assert returns(await session.history())[0].content == "from the server"
    assert asked.rules == ["tickets_change"] and list(problems) == ["mcp:broken"]
    assert (repo / "started").read_text() == "once"  # A server's state lasts from run to run.


def test_trust_is_for_the_files_as_they_were(repo):
    write(repo, {"midrun.toml": "[permissions]\ndeny = ['shell(rm *)']", "AGENTS.md": "one"})
    running = Project(repo)
    running.trust()
    write(repo, {"AGENTS.md": "two"})
    assert Project(repo).trusted
    write(repo, {"midrun.toml": "[permissions]\nallow = ['shell']"})
    assert (running.settings.deny, running.settings.allow) == (("shell(rm *)",), ())
    assert Project(repo).settings.allow == () and "has changed" in Project(repo).distrust_notice()


def test_sessions_that_came_with_a_repository_need_its_trust(repo):
    write(repo, {".midrun/sessions.db": ""})
    Project(repo).check_sessions()
    subprocess.run(["git", "add", ".midrun"], cwd=repo, check=True)
    with pytest.raises(InvalidMessageError, match="came with this repository"):
        Project(repo).check_sessions()
    Project(repo, trust=True).check_sessions()


def test_the_projects_settings_win_and_their_lists_add_up(repo, config):
    users = (
        'model = "a"\nbase_url = "http://127.0.0.1:1"\nbudget = 2\n[permissions]\nallow = ["edit"]\n[webhooks.a]\nx = 1'
    )
    own = '\ufeffmodel = "b"\r\nthinking = "High"\r\npermissions.allow = ["Bash(make:*)"]\r\n[webhooks.b]\r\n'
    write(config, {"settings.toml": users})
    write(repo, {"midrun.toml": own})
    settings = Project(repo, trust=True).settings
    assert (settings.model, settings.base_url, settings.budget, settings.thinking) == ("b", None, 2, "high")
    assert (settings.allow, settings.webhooks) == (("edit", "Bash(make:*)"), {"a": {"x": 1}, "b": {}})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("modle = 'a'", "modle is no setting; did you mean model?"),
        ("network = true", "did you mean sandbox.network?"),
        ("[sandbox]\nbudget = 1", "sandbox.budget is no setting; did you mean budget?"),
        ("[permission]\nallow = []", "did you mean permissions?"),
        ("sandbox = false", "write [sandbox], and under it enabled"),
        ("budget = '5'", "budget must be a number"),
        ("budget = nan", "budget must be a number"),
        ("[sandbox]\nnetwork = 'no'", "true or false"),
        ("[permissions]\nallow = 'edit'", "a list of rules"),
        ("[permissions]\ndeny = ['shell(a; b)']", "'shell(a; b)' is no rule"),
        ("\nmodel = gpt", "line 2"),
    ],
)
def test_a_bad_setting_names_its_file_and_its_remedy(repo, config, text, cause):
    write(config, {"settings.toml": text})
    with pytest.raises(InvalidMessageError) as error:
        Project(repo)
    assert cause in str(error.value) and str(config / "settings.toml") in str(error.value)


def test_rules_that_are_learned_at_once_are_all_kept(repo):
    rules = [f"shell(tool{number} *)" for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rule: Project(repo).allow_always([rule]), rules))
    assert sorted(Project(repo).always_allowed()) == sorted(rules)
    assert Project(repo / "src").always_allowed() == []


async def test_a_command_sees_only_the_variables_that_are_named(repo, config, monkeypatch):
    monkeypatch.setenv("NAMED", "one")
    monkeypatch.setenv("SOME_KEY", "two")
    write(config, {"settings.toml": "env = ['NAMED', 'UNSET']"})
    (result,) = await run(repo, shell('echo "[$NAMED $SOME_KEY]"'), allow_commands=True)
    assert "[one ]" in result.content


@pytest.mark.parametrize(
    ("body", "arguments", "text"),
    [
        ("Fix $ARGUMENTS now", r"it's \1 $1", r"Fix it's \1 $1 now"),
        ("From $1 to $2", '"a b" c', "From a b to c"),
        ("Costs $5 or $10.", "", "Costs $5 or $10."),
        ("Read $1.", "a b", "Read a.\n\na b"),
        ("Review.", "src", "Review.\n\nsrc"),
    ],
)
def test_a_prompt_file_takes_its_arguments_and_loses_none(tmp_path, body, arguments, text):
    write(tmp_path, {"Go On.MD": f"\ufeff--- \r\ndescription: >-\r\n  Does it \r\n--- \r\n{body}\r\n"})
    prompt = prompts.find([tmp_path / "absent", tmp_path])["go-on"]
    assert (prompt.description, prompt.filled(arguments)) == ("Does it", text)
