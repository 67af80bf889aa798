"""Agents that between them use what pydantic-ai and its harness offer.

Each function is given the `Outside`, and gives the arguments of an `Agent`. It is called anew for each worker.
"""

from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryImage,
    CallDeferred,
    DeferredToolRequests,
    ExternalToolset,
    FunctionToolset,
    ModelRetry,
    NativeOutput,
    PromptedOutput,
    RunContext,
    TextOutput,
    Tool,
    ToolAnnotations,
    ToolDefinition,
    ToolOutput,
    ToolReturn,
    UsageLimits,
)
from pydantic_ai.capabilities import Capability, Hooks, ModelFallback, ProcessHistory
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import FilePart, ThinkingPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai_harness.ask_user import AskUser
from pydantic_ai_harness.detect_loops import DetectLoops
from pydantic_ai_harness.goal import Goal
from pydantic_ai_harness.guardrails import GuardrailResult, InputGuardrail, OutputGuardrail, ToolGuardrail
from pydantic_ai_harness.planning import Planning
from pydantic_ai_harness.report_tool_errors import ReportToolErrors
from pydantic_ai_harness.sub_agents import SubAgent, SubAgents, TaskControl
from pydantic_ai_harness.system_reminders import Reminder, SystemReminders
from pydantic_ai_harness.tool_budgets import ToolBudgets
from pydantic_ai_harness.tool_output_limits import Band, ToolOutputLimits, Truncate
from pydantic_ai_harness.wrap_up_at_limits import WrapUpAtLimits

from tests.matrix.outside import call

ZOO = {}
PICTURE = BinaryImage(b"\x89PNG\0\xff" * 400, media_type="image/png")
READ_ONLY, IDEMPOTENT = ToolAnnotations(read_only=True), ToolAnnotations(idempotent=True)


@dataclass(frozen=True)
class Specimen:
    arguments: object
    run_options: dict = field(default_factory=dict)
    deps: object = None
    refused: tuple = ()
    """The tools that a person refuses. They approve all others."""
    refusal: str = "The user refused this call. not today"
    results: dict = field(default_factory=dict)
    """By tool, what is given to its deferred calls."""
    fails_with: str | None = None
    """Part of the error, if the agent is meant to fail."""
    forgets: str | None = None
    """State that a capability keeps in memory for one run, where no session can save it."""
    counted_by: type | None = None
    """A capability that limits calls. One that was interrupted may have had its effects, so it counts there."""

    def make(self, outside, capabilities):
        """`capabilities` are given to its subagents too."""
        outside.shared_capabilities = capabilities
        arguments = self.arguments(outside)
        validator = arguments.pop("validator", None)
        arguments["capabilities"] = [*arguments.get("capabilities", ()), *capabilities]
        agent = Agent(**arguments)
        if validator:
            agent.output_validator(validator)
        return agent


def specimen(limits=None, **options):
    if limits:
        options["run_options"] = {"usage_limits": limits}
    return lambda arguments: ZOO.setdefault(arguments.__name__, Specimen(arguments, **options))


class Invoice(BaseModel):
    number: str
    total: Decimal
    due: date = date(2030, 1, 31)


class Refusal(BaseModel):
    reason: str


INVOICE = '{"number": "A#", "total": "12.50"}'


def invoice(total="12.50"):
    return call("final_result", number="A#", total=total)


def _paying(outside, *script, **arguments):
    return {"model": outside.model(*script), "tools": [outside.tool("pay")], **arguments}


def _payments(count):
    return [call("pay", n=n) for n in range(count)]


# Each kind of output


@specimen()
def text(outside):
    return _paying(outside, [ThinkingPart("Hm."), "Paying.", call("pay")], "Answer #.", system_prompt="Be brief.")


@specimen()
def tool_output(outside):
    return _paying(outside, call("pay"), invoice(), output_type=Invoice)


@specimen()
def native_output(outside):
    return _paying(outside, call("pay"), INVOICE, output_type=NativeOutput(Invoice))


@specimen()
def prompted_output(outside):
    return _paying(outside, "Not JSON.", f"```json\n{INVOICE}\n```", output_type=PromptedOutput(Invoice))


@specimen()
def union_output(outside):
    outputs = [ToolOutput(Invoice, name="invoice"), ToolOutput(Refusal, name="refuse")]
    return _paying(outside, "Text is not allowed.", call("refuse", reason="Reason #."), output_type=outputs)


@specimen()
def text_function_output(outside):
    async def words(text: str) -> list[str]:
        await outside.check()
        return text.split()

    return _paying(outside, "Answer # in words.", output_type=TextOutput(words))


@specimen()
def function_output(outside):
    async def total(ctx: RunContext, amounts: list[int]) -> int:
        await outside.check()
        if not amounts:
            raise ModelRetry("Give some amounts.")
        return sum(amounts) * 10 + outside.responses

    return _paying(outside, call("final_result", amounts=[]), call("final_result", amounts=[1, 2]), output_type=total)


@specimen()
def image_output(outside):
    return _paying(
        outside,
        call("pay"),
        FilePart(PICTURE),
        FilePart(BinaryImage(b"2", media_type="image/png")),
        output_type=BinaryImage,
    )


@specimen()
def output_beside_a_call(outside):
    return _paying(outside, [invoice(), call("pay")], invoice(), output_type=Invoice, end_strategy="exhaustive")


@specimen()
def output_that_skips_a_call(outside):
    return _paying(outside, [invoice(), call("pay")], invoice(), output_type=Invoice, end_strategy="early")


# Validators and retries


@specimen()
def validated_text(outside):
    async def validator(ctx: RunContext, text: str) -> str:
        await outside.check()
        if "secret" in text:
            raise ModelRetry("Leave the secret out.")
        return text.upper()

    return _paying(outside, "The secret is 7.", "Answer #.", validator=validator)


@specimen()
def validated_invoice(outside):
    async def validator(ctx: RunContext, invoice: Invoice) -> Invoice:
        await outside.check()
        if invoice.total < 0:
            raise ModelRetry("The total cannot be negative.")
        return invoice.model_copy(update={"number": f"checked {invoice.number}"})

    script = invoice("many"), invoice("-1"), invoice()
    return _paying(outside, *script, output_type=Invoice, validator=validator, retries=2)


@specimen(fails_with="output retries")
def output_retries_run_out(outside):
    async def validator(ctx: RunContext, text: str) -> str:
        await outside.check()
        if ctx.retry < 3:
            raise ModelRetry(f"No, for the {ctx.retry}th time.")
        return text

    return _paying(outside, "Try #.", validator=validator, retries=2)


def _busy(ctx, n):
    if n < 2:
        raise ModelRetry("It is busy.")
    return "It went through."


@specimen()
def tool_retries(outside):
    model = outside.model(*_payments(3), "Answer #.")
    return {"model": model, "tools": [outside.tool("pay", _busy, max_retries=2)]}


@specimen(fails_with="exceeded max retries")
def tool_retries_run_out(outside):
    model = outside.model(*[call("pay")] * 3, "Answer #.")
    return {"model": model, "tools": [outside.tool("pay", _busy, max_retries=2, annotations=IDEMPOTENT)]}


@specimen()
def bad_calls(outside):
    return _paying(outside, call("pay", n="seven"), call("no_such_tool"), call("pay", n=7), "Answer #.")


@specimen(fails_with="the till is broken")
def tool_that_raises(outside):
    def broken(ctx, n):
        raise RuntimeError("the till is broken")

    return {"model": outside.model(call("pay"), "Answer #."), "tools": [outside.tool("pay", broken)]}


@specimen()
def tool_timeout(outside):
    return {"model": outside.model(call("pay"), "Answer #."), "tools": [outside.tool("pay", seconds=9, timeout=2)]}


# Limits


@specimen(UsageLimits(tool_calls_limit=3), fails_with="tool_calls_limit")
def tool_calls_limit(outside):
    return _paying(outside, *_payments(6), "Answer #.")


@specimen(UsageLimits(request_limit=2), fails_with="request_limit")
def request_limit(outside):
    return _paying(outside, *_payments(4), "Answer #.")


@specimen(UsageLimits(total_tokens_limit=250), fails_with="total_tokens_limit")
def token_limit(outside):
    return _paying(outside, *_payments(4), "Answer #.")


@specimen(UsageLimits(request_limit=3, tool_calls_limit=2))
def limits_just_met(outside):
    return _paying(outside, *_payments(2), invoice(), output_type=Invoice)


# Tools


@specimen()
def parallel_calls(outside):
    tools = [
        outside.tool("pay"),
        outside.tool("ship", seconds=3),
        outside.tool("look", seconds=5, annotations=READ_ONLY),
    ]
    return {"model": outside.model([call("ship"), call("pay"), call("look")], "Answer #."), "tools": tools}


@specimen()
def sequential_calls(outside):
    return {"model": outside.model(_payments(2), "Answer #."), "tools": [outside.tool("pay", sequential=True)]}


@specimen()
def safe_calls(outside):
    tools = [outside.tool("look", annotations=READ_ONLY), outside.tool("set", annotations=IDEMPOTENT)]
    return {"model": outside.model(call("look"), call("set"), "Answer #."), "tools": tools}


@specimen()
def rich_results(outside):
    results = [
        ToolReturn("Here it is.", content=["The screen:", PICTURE], metadata={"private": 1}),
        PICTURE,
        Invoice(number="B", total=Decimal("0.10")),
    ]
    model = outside.model([call("show", n=n) for n in range(3)], call("show", n=2), "Answer #.")
    return {"model": model, "tools": [outside.tool("show", lambda ctx, n: results[n])]}


@specimen()
def enqueued_content(outside):
    def noting(ctx, n):
        ctx.enqueue(f"Note {n}.", priority="when_idle" if n else "asap")
        return "Noted."

    model = outside.model(call("note", n=1), call("note"), "Answer #.")
    return {"model": model, "tools": [outside.tool("note", noting)]}


@specimen()
def mcp_server(outside):
    from mcp.server import MCPServer
    from pydantic_ai.mcp import MCPToolset

    server = MCPServer("till", instructions="Pay with care.")

    @server.tool()
    async def pay(n: int) -> dict:
        await outside.work(f"main-{n}-0", f"pay({n})")
        return {"paid": n}

    model = outside.model(call("pay", n=0), "Answer #.")
    return {"model": model, "toolsets": [MCPToolset(server, include_instructions=True)]}


# Approvals and results from outside


@specimen(refused=("wipe",))
def approvals(outside):
    tools = [outside.tool("pay"), *(outside.tool(name, requires_approval=True) for name in ("deploy", "wipe"))]
    return {"model": outside.model([call("pay"), call("deploy"), call("wipe")], "Answer #."), "tools": tools}


@specimen(UsageLimits(tool_calls_limit=2), fails_with="tool_calls_limit")
def approvals_under_a_limit(outside):
    model = outside.model(*_payments(4), invoice())
    toolset = FunctionToolset([outside.tool("pay")]).approval_required()
    return {"model": model, "toolsets": [toolset], "output_type": Invoice}


@specimen()
def approval_asked_by_the_tool(outside):
    async def refund(ctx: RunContext, amount: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired(metadata={"why": "It is a lot."})
        await outside.work(ctx.tool_call_id, f"refund({amount})")
        return "Refunded."

    return {"model": outside.model(call("refund", amount=900), "Answer #."), "tools": [refund]}


@specimen(results={"build": {"green": True}, "locate": "Oslo"})
def deferred_results(outside):
    def later(ctx, n):
        raise CallDeferred

    external = ExternalToolset([ToolDefinition(name="locate")])
    model = outside.model(call("build"), call("locate"), "Answer #.")
    return {"model": model, "tools": [outside.tool("build", later)], "toolsets": [external]}


@specimen(results={"ask_user_question": {"Colour": ["Red"]}})
def question(outside):
    asked = {"header": "Colour", "question": "Which?", "options": [{"label": "Red"}, {"label": "Blue"}]}
    script = call("ask_user_question", questions=[asked]), "Answer #."
    return _paying(outside, *script, capabilities=[AskUser(answerer=None)])


# What changes as the run goes


@specimen(deps="Ada")
def dynamic_instructions(outside):
    async def so_far(ctx: RunContext) -> str:
        return f"You serve {ctx.deps}, and have made {ctx.usage.requests} requests and {ctx.usage.tool_calls} calls."

    def settings(ctx):
        return {"temperature": ctx.usage.requests / 10}

    return _paying(outside, *_payments(2), "Answer #.", instructions=["Be brief.", so_far], model_settings=settings)


@specimen()
def instructions_from_the_prompt(outside):
    async def task(ctx: RunContext) -> str:
        words = ctx.prompt if isinstance(ctx.prompt, str) else [each.content for each in ctx.prompt or ()]
        return f"Your task: {''.join(words)}"

    return _paying(outside, call("pay"), "Answer #.", instructions=task)


@specimen()
def instructions_from_the_step(outside):
    async def step(ctx: RunContext) -> str:
        return f"This is step {ctx.run_step}."

    return _paying(outside, call("pay"), "Answer #.", instructions=step)


@specimen()
def dynamic_toolset(outside):
    async def toolset(ctx: RunContext):
        return FunctionToolset([outside.tool("ship" if ctx.usage.tool_calls else "pay")]).prefixed("shop")

    return {"model": outside.model(call("shop_pay"), call("shop_ship"), "Answer #."), "toolsets": [toolset]}


@specimen()
def tool_search(outside):
    model = outside.model(call("search_tools", queries=["pay"]), call("pay"), "Answer #.")
    return {"model": model, "tools": [outside.tool("pay", defer_loading=True)]}


@specimen()
def capability_on_demand(outside):
    till = Capability(
        id="till", description="Pays.", instructions="Pay once.", tools=[outside.tool("pay")], defer_loading=True
    )
    return {
        "model": outside.model(call("load_capability", id="till"), call("pay"), "Answer #."),
        "capabilities": [till],
    }


@specimen()
def history_processor(outside):
    async def first_and_latest(messages):
        responses = [index for index, message in enumerate(messages) if message.kind == "response"]
        return [messages[0], *messages[responses[-1] :]] if responses else messages

    return _paying(outside, *_payments(3), "Answer #.", capabilities=[ProcessHistory(first_and_latest)])


@specimen()
def hooks(outside):
    async def sign(ctx, *, request_context, response):
        await outside.check()
        for part in response.parts:
            if part.part_kind == "text":
                part.content += " Signed."
        return response

    async def wrap_up(ctx, *, call, tool_def, args, result):
        return f"[{result}]"

    capability = Hooks(after_model_request=sign, after_tool_execute=wrap_up)
    return _paying(outside, call("pay"), "Answer #.", capabilities=[capability])


# Other models


def _down(outside):
    return outside.model(ModelHTTPError(404, "first", "It is gone."), name="first")


@specimen()
def fallback_model(outside):
    model = FallbackModel(_down(outside), outside.model(call("pay"), "Answer #."))
    return {"model": model, "tools": [outside.tool("pay")]}


@specimen()
def fallback_capability(outside):
    fallback = ModelFallback(outside.model(call("pay"), "Answer #."))
    return {"model": _down(outside), "tools": [outside.tool("pay")], "capabilities": [fallback]}


@specimen()
def model_that_cannot_stream(outside):
    return {"model": outside.model(call("pay"), "Answer #.", streams=False), "tools": [outside.tool("pay")]}


@specimen()
def fallback_that_cannot_stream(outside):
    model = FallbackModel(outside.model(call("pay"), "Answer #.", streams=False), _down(outside))
    return {"model": model, "tools": [outside.tool("pay")]}


# Subagents


def _delegating(outside, tool, **options):
    model = outside.model(call("look"), call(tool.name), "Report #.", name="clerk")
    tools = [outside.tool("look", annotations=READ_ONLY), tool]
    outputs = [str, DeferredToolRequests]
    clerk = Agent(model, name="clerk", tools=tools, output_type=outputs, capabilities=outside.shared_capabilities)
    script = call("delegate_task", agent_name="clerk", task="See to it."), "Answer #."
    return {"model": outside.model(*script), "capabilities": [SubAgents([SubAgent(clerk)], **options)]}


@specimen()
def subagent(outside):
    return _delegating(outside, outside.tool("pay"))


@specimen()
def subagent_under_task_control(outside):
    return _delegating(outside, outside.tool("pay"), task_control=TaskControl())


@specimen()
def subagent_that_needs_approval(outside):
    return _delegating(outside, outside.tool("deploy", requires_approval=True), forward_deferred_calls=True)


@specimen()
def agent_inside_a_tool(outside):
    clerk = Agent(outside.model("Report.", name="clerk"))

    async def consult(ctx: RunContext) -> str:
        return (await clerk.run("Well?", usage=ctx.usage)).output

    return {"model": outside.model(call("consult"), "Answer #."), "tools": [Tool(consult, annotations=READ_ONLY)]}


# The harness


@specimen()
def guardrails(outside):
    async def no_large_payments(call):
        return call.args["n"] < 100

    async def redacted(output):
        await outside.check()
        if "rude" in output:
            return GuardrailResult.retry("Be polite.")
        return GuardrailResult.replace(output.replace("4111", "****"))

    async def any_prompt(prompt):
        return True

    guards = [InputGuardrail(any_prompt), ToolGuardrail(no_large_payments), OutputGuardrail(redacted)]
    return _paying(outside, call("pay", n=500), "Something rude.", "Answer #, on card 4111.", capabilities=guards)


@specimen(fails_with="OutputBlocked")
def blocked_output(outside):
    async def never(output):
        await outside.check()
        return False

    return _paying(outside, "The secret is #.", capabilities=[OutputGuardrail(never)])


@specimen()
def goal(outside):
    async def verify(ctx, output):
        await outside.check()
        return None if ctx.usage.tool_calls else "Nothing is paid yet."

    return _paying(outside, "Done?", call("pay"), "Answer #.", capabilities=[Goal(goal="Pay the bill.", verify=verify)])


@specimen()
def shortened_and_reported_results(outside):
    def long_or_broken(ctx, n):
        if n:
            raise RuntimeError("the till is broken")
        return "long " * 200

    limits = ToolOutputLimits(bands=[Band(100, Truncate(max_chars=100))])
    return {
        "model": outside.model(*_payments(2), "Answer #."),
        "tools": [outside.tool("pay", long_or_broken)],
        "capabilities": [limits, ReportToolErrors()],
    }


@specimen(UsageLimits(request_limit=3), forgets="whether it has warned the model")
def wrap_up_at_limits(outside):
    return _paying(outside, *_payments(2), "Answer #.", capabilities=[WrapUpAtLimits()])


@specimen(forgets="the plan")
def planning(outside):
    plan = call("write_plan", items=[{"id": "1", "content": "Pay"}])
    return _paying(outside, plan, call("pay"), call("read_plan"), "Answer #.", capabilities=[Planning()])


@specimen(counted_by=ToolBudgets)
def tool_budgets_with_an_approval_and_repeats(outside):
    tools = [outside.tool("pay", requires_approval=True), outside.tool("look", annotations=READ_ONLY)]
    script = [call("look", n=0), call("pay", n=0)], [call("look", n=0), call("look", n=1)], call("look", n=2)
    budgets = ToolBudgets(per_tool={"pay": 1}, total=3, refuse_repeats={"look"})
    return {"model": outside.model(*script, call("pay", n=1), "Answer #."), "tools": tools, "capabilities": [budgets]}


@specimen(counted_by=ToolBudgets)
def tool_budgets(outside):
    return _paying(outside, *_payments(2), "Answer #.", capabilities=[ToolBudgets(per_tool={"pay": 1})])


@specimen(forgets="how many requests were made")
def reminders(outside):
    capability = SystemReminders([Reminder("Mind the budget.", interval=2, tag=None)])
    return _paying(outside, *_payments(2), "Answer #.", capabilities=[capability])


@specimen(forgets="the results so far")
def loop_detection(outside):
    capability = DetectLoops(repeated_result_threshold=2)
    return _paying(outside, call("pay"), call("pay"), "Answer #.", capabilities=[capability])
