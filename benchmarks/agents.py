"""Scripted agents that cost as little as an agent can, so that any overhead shows."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

SLOW_SECONDS = 60
_USAGE = RequestUsage(input_tokens=1, output_tokens=1)  # Or the model would spend time on estimating it.


def stepping(requests: int, **options: Any) -> Agent[None, str]:
    """Each run makes that many requests, with a tool call between each two."""
    made = 0

    async def respond(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        nonlocal made
        made += 1
        return ModelResponse([ToolCallPart("work", {}) if made % requests else TextPart("done")], usage=_USAGE)

    async def stream(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
        nonlocal made
        made += 1
        yield {0: DeltaToolCall("work", "{}")} if made % requests else "done"

    async def work() -> str:
        return "worked"

    return Agent(FunctionModel(respond, stream_function=stream), tools=[work], **options)


def history(length: int) -> list[ModelMessage]:
    return [
        ModelResponse([TextPart("An answer. " * 20)]) if number % 2 else ModelRequest([UserPromptPart("Do it. " * 20)])
        for number in range(length)
    ]


def _taking(seconds: float) -> Agent[None, str]:
    """Told to `deploy`, it asks for approval. Told to be `slow`, it takes longer."""

    async def stream(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
        said = str(messages[-1].parts[0].content)
        await asyncio.sleep(SLOW_SECONDS if "slow" in said else seconds)
        yield {0: DeltaToolCall("deploy", "{}")} if "deploy" in said else "done"

    agent = Agent(FunctionModel(stream_function=stream))
    agent.tool_plain(name="deploy", requires_approval=True)(lambda: "done")
    return agent


instant, stuck = _taking(0), _taking(3600)
