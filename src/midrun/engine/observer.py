"""Turns what happens in a run into the session's events, and takes its approvals to the listeners."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any, Literal

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied, messages
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestContext, StreamedResponse
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_core import to_jsonable_python

from midrun.delivery.approvals import ask
from midrun.engine.saving_feed import HandOverError, SavingFeed
from midrun.engine.subagents import Subagents
from midrun.model import events
from midrun.model.message import new_id
from midrun.model.tool_text import EVENT_CHARS, clipped, shown_output, summarise


class Observer(AbstractCapability[Any]):
    """Serves one turn. It sees only the agent's own runs; `Subagents` reports on the rest."""

    def __init__(self, feed: SavingFeed) -> None:
        self.subagents = Subagents(feed, self._tool_event)
        self._feed = feed
        self._tools: dict[str, events.Waiting] = {}
        self._approvals: dict[str, events.Waiting] = {}
        self._waiting: events.Waiting | None = None
        self._wrote_text = False

    @classmethod
    def get_serialization_name(cls) -> str | None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        # Innermost, so that it sees the bare model, and is asked only the approvals that the agent leaves open.
        return CapabilityOrdering(position="innermost")

    @property
    def awaits_approval(self) -> bool:
        return bool(self._approvals)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._feed.handing_over:
            raise HandOverError
        self.subagents.attach()
        self.end_tools()
        self._feed.results, self._wrote_text = [], False
        self._report_waiting(_waiting("model", "the model's reply"))
        return request_context

    def get_wrapper_model(self, model: Model) -> Model | None:
        cannot_stream = type(model).request_stream is Model.request_stream or (
            isinstance(model, FunctionModel) and model.stream_function is None
        )
        return _InOnePiece(model) if cannot_stream else None

    async def on_event(self, ctx: RunContext[Any], *, event: messages.AgentStreamEvent) -> None:
        match event:
            case messages.PartStartEvent(part=messages.TextPart(content=text)):
                self._text("\n\n" * self._wrote_text + text)
            case messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text)):
                self._text(text)
            case messages.FunctionToolCallEvent() if event.tool_call_id not in self._tools:
                summary = summarise(event.part.tool_name, _arguments(event.part))
                self._tools[event.tool_call_id] = _waiting("tool", summary)
                self._tool_event(event, None)
                self._report_waiting()
            case messages.FunctionToolResultEvent():
                self._tools.pop(event.tool_call_id, None)
                self._tool_event(event, None)
                self._feed.results.append(event)
                if self._tools:  # Keep this result even if the process dies before the slower calls finish.
                    self._report_waiting()
                    await self._feed.step(self._feed.with_results(ctx.messages), (), {})
            case messages.CapabilityEvent() | messages.CustomEvent() if event.tool_call_id in self._tools:
                if isinstance(output := getattr(event, "text", None), str):
                    self._feed.emit(events.ToolProgress(call_id=event.tool_call_id or "", text=output[-EVENT_CHARS:]))

    def end_tools(self) -> None:
        """Report the calls that will never have a result."""
        for call_id in self._tools:
            self._feed.emit(events.ToolEnded(call_id=call_id, ok=False, output="interrupted"))
        self._tools = {}

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        return await ask(self.approve, requests)

    async def approve(self, call: messages.ToolCallPart) -> bool | ToolDenied:
        feed, approval_id, args = self._feed, new_id(), _arguments(call)
        summary = summarise(call.tool_name, args)
        approved = None
        with feed.reader.store.watch(feed.reader.session) as watch:
            await watch.until(lambda header: True)
            feed.emit(events.ApprovalRequested(id=approval_id, tool=call.tool_name, summary=summary, args=args))
            self._approvals[approval_id] = _waiting("approval", summary)
            self._report_waiting()
            try:
                header = await watch.until(lambda header: "approved" in header.approvals.get(approval_id, ()))
                approved, reason = (header.approvals[approval_id][name] for name in ("approved", "reason"))
            finally:
                feed.emit(events.ApprovalResolved(id=approval_id, approved=approved))
                del self._approvals[approval_id]
                if call.tool_call_id in self._tools:
                    self._tools[call.tool_call_id] = _waiting("tool", summary)
                self._report_waiting()
        return bool(approved) or ToolDenied(f"The user refused this call. {reason or ''}".strip())

    def _text(self, text: str) -> None:
        if text:
            self._wrote_text = True
            self._feed.emit(events.TextDelta(text=text))

    def _tool_event(self, event: messages.AgentStreamEvent, subagent: str | None) -> None:
        prefix = f"{subagent}/" if subagent else ""
        if isinstance(event, messages.FunctionToolCallEvent):
            tool, args = event.part.tool_name, _arguments(event.part)
            self._feed.emit(
                events.ToolStarted(
                    call_id=prefix + event.tool_call_id,
                    tool=tool,
                    summary=summarise(tool, args),
                    args=clipped(args),
                    subagent=subagent,
                )
            )
        elif isinstance(event, messages.FunctionToolResultEvent):
            content = event.part.content
            output = shown_output(content if isinstance(content, str) else event.part.model_response_str())
            ok = event.part.outcome == "success"
            self._feed.emit(events.ToolEnded(call_id=prefix + event.tool_call_id, ok=ok, output=output))

    def _report_waiting(self, otherwise: events.Waiting | None = None) -> None:
        waiting = next(iter([*self._approvals.values(), *self._tools.values()]), otherwise)
        if waiting and waiting is not self._waiting:
            self._waiting = waiting
            self._feed.emit(waiting)


def _waiting(on: Literal["model", "tool", "approval"], summary: str) -> events.Waiting:
    return events.Waiting(on=on, summary=summary, since=time.time())


def _arguments(call: messages.ToolCallPart) -> dict[str, Any]:
    args: dict[str, Any] = to_jsonable_python(call.args_as_dict(), fallback=repr, inf_nan_mode="strings")
    return args


class _InOnePiece(WrapperModel):
    """Lets a model that cannot stream serve a session, which always streams."""

    @asynccontextmanager
    async def request_stream(
        self, messages: Any, model_settings: Any, model_request_parameters: Any, run_context: Any = None
    ) -> AsyncGenerator[StreamedResponse]:
        response = await self.wrapped.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=model_request_parameters, replay_events=True)
