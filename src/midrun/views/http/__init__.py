"""A session over HTTP: the app and its server."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from midrun.model.errors import needs_extra

if TYPE_CHECKING:
    from starlette.applications import Starlette

    from midrun.session.pool import SessionPool
    from midrun.session.session import Session


def create_app(
    target: Session | SessionPool, *, token: str, allowed_hosts: Collection[str] = (), allow_monitors: bool = False
) -> Starlette:
    """The HTTP API, to run with any ASGI server or to mount in your own app.

    Run alone, it opens and closes `target`. A mounted app gets no lifespan, so there use `async with target`
    in your own.

    Args:
        target: A session is served with no prefix, and a pool's sessions under `/sessions/{id}`.
        token: The bearer token that every route but `/healthz` needs.
        allowed_hosts: The names that a proxy may pass on as `Host` to a loopback port. `"*"` allows any.
        allow_monitors: Let an admin token start monitors, and so run any command on the workers.
    """
    with needs_extra("server"):
        from midrun.views.http.app import build_app
    app = build_app(target, token, allowed_hosts)
    app.state.allow_monitors = allow_monitors
    return app
