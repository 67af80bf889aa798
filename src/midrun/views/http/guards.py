"""What a request must get past before it reaches a route: its Host, its token, and the limits on its body."""

from __future__ import annotations

import asyncio
import json
import re
import secrets
import time
from collections.abc import Collection
from typing import Any

from pydantic import ValidationError
from starlette.requests import Request

from midrun.client.endpoint import is_loopback
from midrun.model.errors import InvalidMessageError, MessageTooLargeError, MidrunError, UnauthorizedError
from midrun.model.text import one_line
from midrun.views.http.bodies import Body, EventsQuery, Query

MAX_BODY_BYTES = 32 * 1024 * 1024
"""Room for the largest attachments in base64."""
BODY_SECONDS = 60.0
SILENCE_SECONDS = 10.0


class ForeignHostError(MidrunError):
    code = "foreign_host"


class TooSlowError(MidrunError):
    code = "too_slow"


def check_host(request: Request, allowed: Collection[str]) -> None:
    """Refuse a web page that reaches a loopback port by pointing its own name at 127.0.0.1."""
    server = request.scope.get("server")
    host = re.sub(r":\d*$", "", request.headers.get("host", "")).lower()
    if server and is_loopback(server[0]) and not (is_loopback(host) or host in allowed or "*" in allowed):
        raise ForeignHostError(
            f"the Host {one_line(host)!r} is refused on loopback; behind a proxy, allow it with --allow-host "
            "or allowed_hosts"
        )


def check_token(request: Request, token: bytes) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if not secrets.compare_digest(given.strip().encode("latin-1"), token) or scheme.lower() != "bearer":
        raise UnauthorizedError("the bearer token is missing or wrong")


async def parse(request: Request, kind: type[Body]) -> Body:
    data: Any
    if issubclass(kind, Query):
        data = dict(request.query_params)
        if kind is EventsQuery and (last_seen := request.headers.get("last-event-id")):
            data["after"] = last_seen
    else:
        try:
            data = json.loads(await _read(request))
        except RecursionError:
            raise InvalidMessageError("the body is nested too deep") from None
        except MidrunError:
            raise
        except ValueError as error:
            raise InvalidMessageError(f"the body is not JSON: {error}") from None
        if not isinstance(data, dict):
            raise InvalidMessageError("the body must be a JSON object")
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise InvalidMessageError(_explain(error)) from None


async def _read(request: Request) -> bytearray:
    too_large = f"the body is more than {MAX_BODY_BYTES:,} bytes"
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > MAX_BODY_BYTES:
        raise MessageTooLargeError(too_large)
    body, deadline = bytearray(), time.monotonic() + BODY_SECONDS
    while True:
        try:
            async with asyncio.timeout(min(SILENCE_SECONDS, deadline - time.monotonic())):
                piece = await request.receive()
        except TimeoutError:
            piece = {"type": "silence"}
        if piece["type"] != "http.request":
            raise TooSlowError("the body did not arrive in time")
        body += piece.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            raise MessageTooLargeError(too_large)
        if not piece.get("more_body"):
            return body


def _explain(error: ValidationError) -> str:
    problems = []
    for problem in error.errors(include_url=False, include_input=False)[:5]:
        field = one_line(".".join(map(str, problem["loc"]))) or "a field's name"
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown field {field!r}")
        elif problem["type"] == "string_unicode":
            problems.append(f"{field} has a lone surrogate, which is not valid Unicode")
        else:
            problems.append(f"{field}: {problem['msg']}")
    return "; ".join(problems)
