"""A FastAPI app with one conversation for each ticket, and midrun's own API mounted at /agent.

MIDRUN_TOKEN=… MODEL=anthropic:claude-sonnet-5-5 uvicorn examples.fastapi_app:app
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from pydantic_ai import Agent

from midrun import InvalidMessageError, MidrunError, SessionPool, create_app

agent = Agent(os.environ["MODEL"], instructions="Help with this support ticket.")
pool = SessionPool(agent, store=os.environ.get("MIDRUN_STORE", "sqlite:///tickets.db"))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with pool:
        yield
        await pool.close(grace=20)


app = FastAPI(lifespan=lifespan)
app.mount("/agent", create_app(pool, token=os.environ["MIDRUN_TOKEN"]))


class Comment(BaseModel):
    id: str
    text: str


@app.post("/tickets/{ticket}/comments", status_code=202)
async def comment(ticket: int, comment: Comment) -> dict[str, str]:
    """A comment starts the ticket's agent, or steers it if it is at work. Put your own login in front of this."""
    session = pool.session(f"ticket-{ticket}")
    try:
        sent = await session.inject_external_message(comment.text, source="helpdesk", mode="steer", key=comment.id)
    except MidrunError as error:
        raise HTTPException(400 if isinstance(error, InvalidMessageError) else 503, str(error)) from None
    return {"id": sent.id, "delivery": sent.delivery}
