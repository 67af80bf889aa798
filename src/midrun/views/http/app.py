"""The ASGI app for one session or a pool of them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from midrun.client.endpoint import checked_token
from midrun.model import telemetry
from midrun.model.codec import dumps
from midrun.model.errors import InvalidMessageError, MidrunError
from midrun.session.access import existing
from midrun.session.handle import SessionHandle
from midrun.views.http import guards, openapi
from midrun.views.http.routes import HEALTH, POOL_ROUTES, SESSION_ROUTES, Route

if TYPE_CHECKING:
    from midrun.session.pool import SessionPool
    from midrun.session.session import Session

_STATUS = {
    "invalid": 400,
    "foreign_host": 400,
    "unauthorized": 401,
    "not_found": 404,
    "too_slow": 408,
    "queue_full": 409,
    "too_late": 409,
    "session_state": 409,
    "too_large": 413,
    "store_unavailable": 503,
}
_HEADERS = {
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "too_slow": {"Connection": "close"},
    "queue_full": {"Retry-After": "1"},
    "store_unavailable": {"Retry-After": "1"},
}


def build_app(target: Session | SessionPool, token: str, allowed_hosts: Collection[str]) -> Starlette:
    if isinstance(allowed_hosts, str):
        raise InvalidMessageError("allowed_hosts must be a list of names")
    secret, hosts = checked_token(token).encode(), {host.lower() for host in allowed_hosts}
    if isinstance(target, SessionHandle):
        routes = [*SESSION_ROUTES, HEALTH]
        hint = "this server has one session, at /messages and the other routes in /openapi.json"
    else:
        prefixed = (replace(route, path=f"/sessions/{{session}}{route.path}") for route in SESSION_ROUTES)
        routes = [*prefixed, *POOL_ROUTES, HEALTH]
        hint = "this server has many sessions, so name one, as in /sessions/ID/messages or --session ID"
    document = cache(lambda: openapi.document(routes))

    async def call(route: Route, request: Request) -> Any:
        subject: Any = target
        if "{session}" in route.path:
            subject = subject.session(request.path_params["session"])
        arguments = {"id": request.path_params["id"]} if "{id}" in route.path else {}
        if route.takes:
            arguments["request"] = await guards.parse(request, route.takes)
        if subject is not target and route.needs_session:
            await existing(subject)
        return await route.handler(subject, **arguments)

    def endpoint(by_method: dict[str, Route]) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            route = by_method.get(request.method) or by_method["GET"]  # Starlette sends HEAD here too.
            try:
                guards.check_host(request, hosts)
                if route is not HEALTH:
                    guards.check_token(request, secret)
                result = await call(route, request)
            except MidrunError as error:
                return _refusal(_STATUS.get(error.code, 500), error.code, str(error), _HEADERS.get(error.code))
            return result if isinstance(result, Response) else _json(result, route.status)

        return respond

    async def describe(_: object) -> dict[str, Any]:
        return document()

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with target:
            yield

    paths: dict[str, dict[str, Route]] = {}
    for route in [*routes, Route("GET", "/openapi.json", describe, None)]:
        paths.setdefault(route.path, {})[route.method] = route
    app = Starlette(
        routes=[routing.Route(path, endpoint(methods), methods=list(methods)) for path, methods in paths.items()],
        exception_handlers={HTTPException: partial(_no_route, hint)},
        lifespan=lifespan,
    )
    app.router.redirect_slashes = False  # A redirect would be built from a Host that has not been checked.
    return app


async def _no_route(hint: str, request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = "not_found" if error.status_code == 404 else "method_not_allowed"
    return _refusal(error.status_code, code, f"there is no such route: {hint}", error.headers)


def _refusal(status: int, code: str, error: str, headers: Any) -> Response:
    telemetry.refusals.add(1, {"code": code})
    return _json({"error": error, "code": code}, status, headers)


def _json(data: object, status: int, headers: Any = None) -> Response:
    return Response(dumps(data), status, headers, "application/json")
