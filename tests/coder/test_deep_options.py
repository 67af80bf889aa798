"""pydantic-deep's options on `create_deep_agent`."""

import pytest
from pydantic_ai import DeferredToolRequests, FunctionToolset, ModelHTTPError
from pydantic_ai.capabilities import LocalWorkspace
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from midrun import create_deep_agent
from tests.coder.support import returns, shell, write
from tests.support.scripted import Script, call


async def first_request(folder, **options):
    seen = []

    def answer(messages, info):
        seen.append(info)
        return ModelResponse([TextPart("done")])

    async def stream(messages, info):
        yield answer(messages, info).text

    model = FunctionModel(answer, stream_function=stream, profile={"supports_thinking": True})
    await create_deep_agent(model, workspace=folder, **options).run("go")
    return seen[0], {tool.name for tool in seen[0].function_tools}


async def test_they_add_what_they_name(tmp_path):
    write(tmp_path, {"SOUL.md": "Be kind.", "AGENTS.md": "Use tabs."})
    write(tmp_path, {"skills/ship/SKILL.md": "---\nname: ship\ndescription: Ship it.\n---\nGo."})
    extra, processed = FunctionToolset(), []
    extra.add_function(lambda: "x", name="extra")
    info, tools = await first_request(
        tmp_path,
        include_todo=True,
        include_memory=True,
        thinking="low",
        context_files=["SOUL.md"],
        skill_directories=[{"path": "skills"}],
        extra_toolsets=[extra],
        history_processors=[lambda messages: processed.append(1) or messages],
        subagents=[{"name": "reviewer", "description": "Reviews code.", "instructions": "Review."}],
        cost_tracking=True,
        retries=3,
    )
    assert {"write_plan", "write_memory", "extra", "load_capability", "delegate_task"} <= tools
    assert all(text in info.instructions for text in ("Be kind.", "Use tabs.", "Ship it.", "Reviews code."))
    assert info.model_request_parameters.thinking == "low" and processed


async def test_they_take_away_what_they_name(tmp_path):
    write(tmp_path, {"AGENTS.md": "Use tabs."})
    off = ["subagents", "filesystem", "skills", "todo", "memory", "plan", "checkpoints", "teams", "monitoring"]
    options = {f"include_{name}": False for name in off} | {"web_search": False, "context_discovery": False}
    info, tools = await first_request(tmp_path, **options, tools=None, hooks=None)
    assert tools == set() and "Use tabs." not in info.instructions
    assert "shell" not in (await first_request(LocalWorkspace(tmp_path), include_execute=False))[1]


async def test_a_fallback_model_answers_for_one_that_fails(tmp_path):
    agent = create_deep_agent(Script(ModelHTTPError(500, "m")), fallback_model=Script("spare"), workspace=tmp_path)
    assert (await agent.run("go")).output == "spare"


async def test_interrupt_on_pauses_the_run_for_what_it_names_and_allows_what_it_waives(tmp_path):
    model = Script(call("write_file", path="written", content="x"), shell("touch ran"))
    agent = create_deep_agent(model, workspace=tmp_path, interrupt_on={"execute": True, "write_file": False})
    paused = await agent.run("go")
    assert isinstance(paused.output, DeferredToolRequests) and not (tmp_path / "ran").exists()
    answers = paused.output.build_results(approve_all=True)
    done = await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers)
    assert [part.outcome for part in returns(done.all_messages())] == ["success"] * 2 and (tmp_path / "ran").exists()


def test_each_that_is_refused_is_named_with_its_replacement():
    with pytest.raises(TypeError) as error:
        create_deep_agent("test", hooks=[print], cost_budget_usd=5, subagents=[{"name": "a", "typo": 1}])
    assert all(text in str(error.value) for text in ("hooks (use pydantic-ai's Hooks", "configure(budget", "typo"))
