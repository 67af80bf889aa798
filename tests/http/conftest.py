from contextlib import AsyncExitStack

import httpx2
import pytest

from midrun import Session, SessionPool, create_app
from midrun.views.http.server import serving
from tests.support.scripted import agent_with

TOKEN = "t0ken"


@pytest.fixture
async def serve():
    """Serves an agent or a scripted model on a real socket, and gives an HTTP client with `target` set on it."""
    async with AsyncExitStack() as stack:

        async def serve(model, tools=None, *, many=False, allowed_hosts=(), **options):
            agent = model if hasattr(model, "run") else agent_with(model, tools)
            target = (SessionPool if many else Session)(agent, **options)
            app = create_app(target, token=TOKEN, allowed_hosts=allowed_hosts)
            url = await stack.enter_async_context(serving(app, "127.0.0.1", 0))
            await stack.enter_async_context(target)
            http = httpx2.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=30)
            http.target, http.url = target, url
            return await stack.enter_async_context(http)

        yield serve
