"""Forwards signed webhooks to a live session, each exactly once however often it is redelivered.

    midrun --listen                                        # in one terminal
    WEBHOOK_SECRET=… python examples/webhook_bridge.py     # in another, in the same folder

It expects `POST /` with `{"id": …, "text": …, "urgent": false}`, and the body's HMAC-SHA256 in `X-Signature`.
`midrun serve` needs no such program: a mapping in its settings does this, and can send the answer back
(docs/replies.md).
"""

import hmac
import os

import uvicorn
from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from midrun import Client, InvalidMessageError, MidrunError


class Webhook(BaseModel):
    id: str
    text: str
    urgent: bool = False


def forward(hook: Webhook) -> dict[str, str]:
    with Client() as client:  # It looks the session up each time, so the session may restart.
        mode = "steer" if hook.urgent else "follow_up"
        return client.send(hook.text, source="webhook", mode=mode, key=f"webhook:{hook.id}")


async def receive(request: Request) -> JSONResponse:
    body = await request.body()
    signature = hmac.digest(os.environ["WEBHOOK_SECRET"].encode(), body, "sha256").hex()
    if not hmac.compare_digest(signature.encode(), request.headers.get("X-Signature", "").encode()):
        return JSONResponse({"error": "the signature is wrong"}, 401)
    try:
        return JSONResponse(await run_in_threadpool(forward, Webhook.model_validate_json(body)), 202)
    except (ValidationError, InvalidMessageError) as error:
        return JSONResponse({"error": str(error)}, 400)
    except MidrunError as error:  # The sender will try again, and the key makes that harmless.
        return JSONResponse({"error": str(error)}, 503)


app = Starlette(routes=[Route("/", receive, methods=["POST"])])

if __name__ == "__main__":
    uvicorn.run(app, port=8700)
