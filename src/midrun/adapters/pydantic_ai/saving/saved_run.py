"""The hooks that follow a run's progress, and take it up again where it was saved."""

from __future__ import annotations

import asyncio
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic_ai import (
    AgentRunResult,
    ApprovalRequired,
    CallDeferred,
    CallToolsNode,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRequestNode,
    RunContext,
    UserError,
    UserPromptNode,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import (
    AgentStreamEvent,
    FunctionToolResultEvent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.result import FinalResult
from pydantic_graph import End

from midrun.adapters.pydantic_ai import deferred, task_list
from midrun.adapters.pydantic_ai.budgets import SpentBudgets
from midrun.adapters.pydantic_ai.calls import Call, Timed, running_call
from midrun.adapters.pydantic_ai.deferred import Deferral
from midrun.adapters.pydantic_ai.injection import ids_of
from midrun.adapters.pydantic_ai.saving import delegation, enqueued, graph, resuming
from midrun.adapters.pydantic_ai.saving.batch import Batch, after_last_response, tools_by_outcome, without_results
from midrun.adapters.pydantic_ai.saving.owner import RunOwner, Save
from midrun.adapters.pydantic_ai.saving.progress import Progress
from midrun.adapters.pydantic_ai.saving.resumed_response import ResumedResponse
from midrun.adapters.pydantic_ai.streaming import able_to_stream
from midrun.adapters.pydantic_ai.sync_tools import runs_in_a_thread, thread_for
from midrun.kernel.data.tool_text import summarise
from midrun.kernel.rules import background, parking
from midrun.kernel.store.base import logger

if TYPE_CHECKING:
    from pydantic_ai.capabilities import AgentNode, NodeResult, WrapRunHandler, WrapToolExecuteHandler
    from pydantic_ai.tools import ToolDefinition


_IN_BACKGROUND = (
    "This goes on in the background, as call {}. Its result will come to you as a message, "
    "so do not wait for it or make the call again."
)


class SavedRun(AbstractCapability[Any], ABC):
    """Serves a turn's own runs, one after another, or one run of a subagent.

    A call that is not safe to repeat is saved as started before its tool runs. So after a restart, a call with no
    result either has that mark, and is reported as interrupted, or is simply made.

    Args:
        key: Tells it from the turn's other runs, in every process. The agent's own is empty.
    """

    def __init__(self, owner: RunOwner, key: str, progress: Progress) -> None:
        self.key = key
        self.progress = progress
        self.batch = Batch()
        self._owner = owner
        self._graph: graph.Graph | None = None
        self._earlier_requests: int | None = None
        """While a response is acted on, how many requests followed it before. What is ahead of it can still change."""
        self._resumed: ResumedResponse | None = None
        self._next_request: tuple[ModelRequest, int] | None = None
        """A request that its node has yet to add to the history, and how long that is without it."""
        self._restored: list[str] = []
        """The ids of the content that was enqueued again as the run resumed."""
        self._marking = asyncio.Lock()
        self._marked: set[str] = set()
        self._background = delegation.Background(progress)
        self._budgets = SpentBudgets(list(progress.budgeted_calls))
        self._requests = 0

    @classmethod
    def get_serialization_name(cls) -> str | None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        # Innermost, so that it sees the bare model, and is asked only the approvals that the agent leaves open.
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model | None:
        return able_to_stream(model)

    # What the agent's own runs and a subagent's do differently

    @abstractmethod
    def saved_history(self, given: list[ModelMessage], node: UserPromptNode[Any, Any]) -> list[ModelMessage] | None:
        """The history to go on from, or `None` if the run starts afresh."""

    @abstractmethod
    async def save(self, history: Sequence[ModelMessage]) -> None: ...

    @abstractmethod
    async def leave_to_wait(self, ctx: RunContext[Any], deferrals: list[Deferral]) -> bool:
        """Arrange for the run to end until these are answered, if it can."""

    @property
    def is_saved(self) -> bool:
        return True

    def resumes(self, resumption: resuming.Resumption) -> None:
        """Is told how the run goes on."""

    # Saving

    def so_far(self, history: Sequence[ModelMessage]) -> list[ModelMessage]:
        """The run's `history`, with what it has got and has yet to add there."""
        messages = self._resumed.made_whole(history) if self._resumed else list(history)
        if self._next_request and len(messages) == self._next_request[1]:
            messages.append(self._next_request[0])
        return self.batch.with_results(messages)

    def resumable(self, history: Sequence[ModelMessage]) -> list[ModelMessage]:
        """`so_far`, for a run that was cut. If it had got as far as its output, that is made again."""
        messages = self.so_far(history)
        if (end := self._response_end(messages)) is None:
            return messages
        parts = [part for request in messages[end:] if isinstance(request, ModelRequest) for part in request.parts]
        parts = without_results(parts, self.progress.output_calls)
        return [*messages[:end], ModelRequest(parts, state="interrupted")] if parts else messages[:end]

    def _response_end(self, history: Sequence[ModelMessage]) -> int | None:
        """While a response is acted on, where in the history the results of that begin."""
        if self._earlier_requests is None:
            return None
        return len(history) - len(after_last_response(history)) + self._earlier_requests

    def is_in_request(self, history: Sequence[ModelMessage]) -> bool:
        """Whether a run that was cut had sent a request, and has no whole response to it."""
        if not self._requests or self._next_request or self.progress.next != "request":
            return False
        return not (history and isinstance(last := history[-1], ModelResponse) and resuming.is_whole(last))

    def to_save(self, history: list[ModelMessage]) -> Save:
        self._read_progress()
        calls = deferred.open_calls(history)
        subagents = [*map(self._key_of, calls), *self.progress.background]
        unsaved = len(self.batch.counted & calls.keys())
        return Save(history, self.progress.dump(), self.batch.take_rules(history), list(calls), subagents, unsaved)

    def give_up_response(self) -> None:
        """The history that is saved next has all of the response's calls closed."""
        self.batch.carried, self._resumed, self._next_request, self._earlier_requests = [], None, None, None
        if self.progress.next == "response":
            self.progress.move_on("again")

    def _read_progress(self) -> None:
        self.progress.budgeted_calls = [dict(each) for each in self._budgets.calls]
        if self._graph:
            graph.read_counts(self._graph, self.progress)
            self.progress.enqueued = enqueued.dump(self._graph.state.pending_messages, self._owner.has_claimed)
            self._background.forget_finished()

    def _key_of(self, call_id: str) -> str:
        """Some models number their calls afresh in each response."""
        digest = hashlib.sha256(f"{self.progress.step} {call_id}".encode(errors="replace")).hexdigest()
        return self.key + digest[:12]

    # From node to node

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        try:
            return await handler()
        finally:
            if self._graph:
                history = self._graph.state.message_history
                if self._has_unnoted_response(ctx, history):
                    self._begin_response(history)
                self._read_progress()
                self._graph = None

    def _has_unnoted_response(self, ctx: RunContext[Any], history: list[ModelMessage]) -> bool:
        """Whether a cancel came between a response's arrival and `after_node_run`."""
        if not self._requests or self._next_request or self.progress.next == "response":
            return False
        last = history[-1] if history else None
        return isinstance(last, ModelResponse) and last.run_id == ctx.run_id and resuming.is_whole(last)

    async def before_node_run(self, ctx: RunContext[Any], *, node: AgentNode[Any]) -> AgentNode[Any]:
        if isinstance(node, UserPromptNode):
            return graph.FirstNode.in_place_of(node, partial(self._start, ctx))
        if isinstance(node, ModelRequestNode):
            self._end_response()
        return node

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._next_request = None
        self._requests += 1
        return request_context

    async def after_node_run(
        self, ctx: RunContext[Any], *, node: AgentNode[Any], result: NodeResult[Any]
    ) -> NodeResult[Any]:
        assert self._graph
        history = self._graph.state.message_history
        if isinstance(node, UserPromptNode):
            await self._background.restart(replace(ctx, messages=history))
            return result
        if isinstance(node, CallToolsNode):
            result = self._after_calls(ctx, history, result)
        elif isinstance(result, CallToolsNode):
            self._begin_response(history)
        if isinstance(result, ModelRequestNode):
            self._will_request(history, result.request)
        return result

    async def on_node_run_error(
        self, ctx: RunContext[Any], *, node: AgentNode[Any], error: Exception
    ) -> NodeResult[Any]:
        # pydantic-ai refuses to pause an agent whose output type does not allow it. In a session any agent may.
        if isinstance(node, CallToolsNode) and isinstance(error, UserError) and self.batch.deferred:
            later = self._resumed.to_make if self._resumed else ()
            if deferred.open_calls(self.so_far(ctx.messages)).keys() <= {*self.batch.deferred, *later}:
                return End(FinalResult(DeferredToolRequests()))
        raise error

    async def _start(self, ctx: RunContext[Any], run: graph.Graph, node: UserPromptNode[Any, Any]) -> Any:
        self._earlier_requests = self._resumed = self._next_request = None
        self.batch, self._requests = self.batch.next(), 0
        saved = self.saved_history(run.state.message_history, node)
        if saved is None:
            task = _prompt_in(run.state.message_history, self.progress.prompt_ids)
            first = await node.run(run)
            if task:
                graph.carry_on(run, task, self.progress.step)
            else:
                self.progress.prompt_ids = ids_of(UserPromptPart(node.user_prompt)) if node.user_prompt else []
                self.progress.step, self._budgets.calls = 0, []
        else:
            first = await self._resume(ctx, run, node, saved)
        self._budgets.forget([made["id"] for made in self.progress.background.values()])
        await self._budgets.restore(ctx)
        self._restored = enqueued.restore(ctx, self.progress.enqueued)
        self._graph = run
        return first

    async def _resume(
        self, ctx: RunContext[Any], run: graph.Graph, node: UserPromptNode[Any, Any], saved: list[ModelMessage]
    ) -> Any:
        progress = self.progress
        resumption = resuming.plan(saved, progress, self._owner.answers(self.key))
        prompt = run.deps.prompt = run.deps.prompt or _prompt_in(saved, progress.prompt_ids)
        if progress.next == "response" and not resumption.acts_on_response:  # Its last result came just at the cut.
            parts = (part for request in after_last_response(resumption.history) for part in request.parts)
            progress.count_retries(*tools_by_outcome(parts))
        graph.restore_counts(run, ctx, progress)
        run.state.message_history[:] = resumption.history
        # With results, even none, pydantic-ai leaves the open calls as they are.
        results = DeferredToolResults() if resumption.answered or resumption.to_make else None
        first = await replace(node, user_prompt=None, deferred_tool_results=results).run(run)

        run.deps.prompt = prompt or run.deps.prompt
        history = run.state.message_history
        ctx.usage.tool_calls += len(resumption.cut)  # They may have run, so they count towards the limit.
        approved = [ask["call"] for ask in resumption.answered if ask["kind"] != "question"]
        self._budgets.forget([*resumption.to_make, *approved], progress.step)
        self.resumes(resumption)
        if not resumption.acts_on_response:
            progress.move_on("request")
            if isinstance(first, ModelRequestNode) and first.request.parts:
                self._next_request = first.request, len(history)
            return first
        progress.next = "response"
        progress.started = [call_id for call_id in progress.started or () if call_id in deferred.open_calls(saved)]
        self.batch.begun = dict.fromkeys([*progress.started, *progress.deferred], "interrupted")
        self._marked = set(progress.started)
        self._earlier_requests = len(after_last_response(history))
        self._resumed = ResumedResponse(history, resumption, self.batch)
        return self._resumed.first_node()

    def _begin_response(self, history: list[ModelMessage]) -> None:
        assert self._graph
        response, tools = history[-1], self._graph.deps.tool_manager
        calls = response.tool_calls if isinstance(response, ModelResponse) else []
        progress = self.progress
        progress.move_on("request")
        graph.read_counts(self._graph, progress)
        progress.move_on("response")
        progress.step, progress.started = self._graph.state.run_step, []
        progress.output_calls = [
            call.tool_call_id for call in calls if _gives_output(tools.get_tool_def(call.tool_name))
        ]
        self.batch, self._marked, self._earlier_requests = self.batch.next(), set(), 0

    def _after_calls(
        self, ctx: RunContext[Any], history: list[ModelMessage], result: NodeResult[Any]
    ) -> NodeResult[Any]:
        assert self._graph
        if self._resumed:
            result = self._resumed.after(result, self._graph.deps.tool_manager)
            if isinstance(result, CallToolsNode):
                return result
            enqueued.drop_repeats(ctx, self._restored)
            self._resumed = None
        if isinstance(result, End) and isinstance(result.data.output, DeferredToolRequests):
            # These results are all that the pause has, so they are not carried when the turn goes on.
            end, self._earlier_requests = self._response_end(history), None
            requests = [request for request in history[end:] if isinstance(request, ModelRequest) and request.parts]
            history[end:] = [replace(request, state="complete") for request in requests]
        return result

    def _will_request(self, history: list[ModelMessage], request: ModelRequest) -> None:
        self._end_response()
        if not history or history[-1] is not request:
            self._next_request = request, len(history)

    def _end_response(self) -> None:
        if self.progress.next == "response":
            self.progress.move_on("request")
        self._earlier_requests = None

    # Tool calls

    async def on_event(self, ctx: RunContext[Any], *, event: AgentStreamEvent) -> None:
        self.progress.tasks = task_list.after(self.progress.tasks, event)
        if isinstance(event, FunctionToolResultEvent):
            self.batch.add_result(event)
            self._report_if_not_run(event)
            if deferred.open_calls(history := self.so_far(ctx.messages)):
                await self.save(history)  # Keep this result even if the process dies before the other calls finish.

    def _report_if_not_run(self, result: FunctionToolResultEvent) -> None:
        """A deploy may have changed a tool while its approval waited. pydantic-ai would tell only the model."""
        answer = self._owner.answers(self.key).get(result.tool_call_id, {}).get("answer", {})
        was_rejected = getattr(result.part, "outcome", "retried") in ("retried", "failed")
        if answer.get("approved") and was_rejected and result.tool_call_id not in self.batch.begun:
            tool = result.part.tool_name or ""
            text = (
                f"This was approved, but did not run: {summarise(tool, answer['args'])}. "
                "The agent no longer has that tool, or the tool no longer accepts those arguments."
            )
            logger.warning(
                "session %s could not make an approved call of %s", self._owner.session, result.part.tool_name
            )
            self.batch.also(partial(parking.report_not_run, text=text))

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        with self._budgets.counting(ctx, call):
            if self.is_inside_own_tool():  # One tool calls another.
                return await handler(args)
            return await self._execute(ctx, call, tool_def, args, handler)

    async def _execute(
        self,
        ctx: RunContext[Any],
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        call_id = call.tool_call_id
        # A call that defers itself after another handler has approved it is offered to no handler again.
        try:
            if call_id in self.progress.deferred:  # It has run, before a restart.
                raise CallDeferred(**self.progress.deferred[call_id])
            async with thread_for(ctx, call.tool_name, self._owner.share):
                return await self._run_tool(ctx, call, tool_def, lambda: handler(args))
        except ApprovalRequired as asked:
            self._unmark(call_id)
            if not (deferral := Deferral(call, "approval", asked.metadata, args)).is_a_subagents:
                self.batch.begun.pop(call_id, None)
            self.batch.deferred[call_id] = deferral
            raise
        except CallDeferred as asked:
            self._unmark(call_id)
            self.batch.deferred[call_id] = Deferral(call, asked.kind, asked.metadata)
            given = {"metadata": deferred.as_data(asked.metadata), "kind": asked.kind}
            self.progress.deferred = {**self.progress.deferred, call_id: given}
            if deferred.open_calls(history := self.so_far(ctx.messages)).keys() - self.batch.deferred.keys():
                await self.save(history)
            raise

    def is_inside_own_tool(self) -> bool:
        return (running := running_call.get()) is not None and running.run is self

    async def _run_tool(
        self, ctx: RunContext[Any], part: ToolCallPart, tool: ToolDefinition, run: Callable[[], Awaitable[Any]]
    ) -> Any:
        call_id, batch = part.tool_call_id, self.batch
        is_open = call_id in deferred.open_calls(ctx.messages)  # One in the background has had its result.
        delegates = delegation.agents_behind(ctx, part.tool_name)
        is_safe = is_safe_to_repeat(tool) or bool(self.is_saved and delegates and delegates.are_all)
        if is_open and not is_safe:
            await self._mark_started(ctx, call_id)
        batch.begun[call_id] = "still_running" if runs_in_a_thread(ctx, part.tool_name) else "interrupted"

        key = self._background.key_of(call_id) or self._key_of(call_id)
        call = Call(self._owner.store, self._owner.session, key if self.key else call_id, run=self)
        call.begin_subagent = partial(
            self._owner.begin_subagent,
            call,
            key,
            self.is_saved and (is_safe or delegates is not None),
            partial(self._repeat_after_a_restart, ctx, call_id),
        )
        token = running_call.set(call)
        try:
            with delegation.saving(delegates.agents if delegates else ()):
                result = await Timed(run(), part.tool_name, self._owner.session)
        except Exception as error:
            batch.begun[call_id] = "interrupted"  # If it had a thread, that has ended.
            if not (isinstance(error, CallDeferred) and error.metadata and error.metadata.get("background")):
                raise
            call.also(background.start, deferred.in_background(part, error.metadata))
            ctx.usage.tool_calls += 1  # pydantic-ai counts no call that defers.
            result = _IN_BACKGROUND.format(call_id)
        finally:
            running_call.reset(token)
            call.has_returned = True
        if call.subagent_waits:  # The tool took the deferral for a failure, as the harness's task control does.
            raise ApprovalRequired({deferred.SUBAGENT_WAITS: True})
        if is_open:
            batch.returned(call_id, call)
        else:
            self.batch.returned_late(call)
        if delegates:
            self._background.note(ctx, key, part, result)
        return result

    async def _mark_started(self, ctx: RunContext[Any], call_id: str) -> None:
        """Calls that start together share a commit."""
        self.progress.started = [*(self.progress.started or ()), call_id]
        async with self._marking:
            if call_id not in self._marked:
                marked = set(self.progress.started)
                await self.save(self.so_far(ctx.messages))
                self._marked = marked

    def _unmark(self, call_id: str) -> None:
        if self.progress.started:
            self.progress.started = [each for each in self.progress.started if each != call_id]
        self._marked.discard(call_id)

    async def _repeat_after_a_restart(self, ctx: RunContext[Any], call_id: str) -> None:
        """All that the call does from here on is a subagent's work, which is saved in its own right."""
        if call_id in self._marked:
            self._unmark(call_id)
            await self.save(self.so_far(ctx.messages))

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        deferrals = deferred.deferrals(requests)
        if self.is_inside_own_tool() or not self.is_saved:
            return await self._owner.wait_for(self.key, deferrals, live=True)
        if not has_background_work(ctx) and await self.leave_to_wait(ctx, deferrals):
            return None
        await self.save(self.so_far(ctx.messages))
        results = await self._owner.wait_for(self.key, [each for each in deferrals if not each.is_a_subagents])
        for each in deferrals:
            if each.is_a_subagents:  # The call is made again, and its subagent goes on with the answers.
                await self._owner.wait_for_subagents(self._key_of(each.call.tool_call_id))
                results.approvals[each.call.tool_call_id] = True
        return results


def is_safe_to_repeat(tool: ToolDefinition) -> bool:
    return bool(tool.annotations and (tool.annotations.read_only or tool.annotations.idempotent))


def has_background_work(ctx: RunContext[Any]) -> bool:
    return any(work.on_end == "drain" for work in ctx.in_flight.live())


def _gives_output(tool: ToolDefinition | None) -> bool:
    return tool is not None and tool.kind == "output"


def _prompt_in(history: Sequence[ModelMessage], ids: Sequence[str]) -> Any:
    parts = (part for message in reversed(history) for part in message.parts) if ids else ()
    return next((part.content for part in parts if isinstance(part, UserPromptPart) and ids_of(part) == ids), None)
