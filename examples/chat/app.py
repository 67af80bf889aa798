"""A `useChat` page that can be steered, reloaded mid-answer and asked for approvals. In this folder:

npm install && npm run build
MODEL=anthropic:claude-sonnet-5-5 uvicorn app:app

With no MODEL it runs on pydantic-ai's test model, which calls every tool and needs no key.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.staticfiles import StaticFiles
from pydantic_ai import Agent

from midrun import Grant, SessionPool, create_app

agent = Agent(os.environ.get("MODEL", "test"), instructions="Help to plan a trip.")
pool = SessionPool(agent, store="sqlite:///chats.db")


@agent.tool_plain
async def find_trains(to: str) -> str:
    await asyncio.sleep(float(os.environ.get("SEARCH_SECONDS", 5)))  # Time to steer, or to reload the page.
    return f"Trains to {to} leave at 08:10 and 13:45."


@agent.tool_plain(requires_approval=True)
def book(train: str) -> str:
    return f"Booked {train}."


def authenticate(request: Request) -> Grant:
    """Everyone is the same guest here. Look up your own signed-in user instead, and return `None` for no one."""
    return Grant("guest", "guest:*", ["read", "send", "control", "approve"], as_user=True)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with pool:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/agent", create_app(pool, authenticate=authenticate))
app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
