from contextlib import AsyncExitStack

import pytest
from pydantic_ai import Agent

from midrun import Session
from tests.support.scripted import agent_with


@pytest.fixture
async def open_session(store_url):
    async with AsyncExitStack() as stack:

        async def open_session(model, tools=None, **options):
            agent = model if isinstance(model, Agent) else agent_with(model, tools)
            return await stack.enter_async_context(Session(agent, store=store_url, id="s", **options))

        yield open_session
