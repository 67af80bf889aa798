"""Who may use a route. Every request passes through `Access.admit`, before its body is read."""

from __future__ import annotations

import re
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, TypeAlias

from starlette.requests import Request

from midrun.client.endpoint import is_loopback
from midrun.model.errors import MidrunError, UnauthorizedError
from midrun.model.text import one_line

Scope: TypeAlias = Literal["read", "send", "control", "approve", "admin", "any", "public"]
"""What a route needs of a token. Every valid token has `any`, and `public` needs none."""


class ForeignHostError(MidrunError):
    code = "foreign_host"


@dataclass(frozen=True)
class Access:
    token: bytes
    """It has every scope."""
    hosts: Collection[str]

    async def admit(self, request: Request, scope: Scope) -> None:
        """Raise unless `request` may use a route that needs `scope`."""
        self._check_host(request)
        if scope != "public":
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if not secrets.compare_digest(given.strip().encode("latin-1"), self.token) or scheme.lower() != "bearer":
                raise UnauthorizedError("the bearer token is missing or wrong")

    def _check_host(self, request: Request) -> None:
        """Refuse a web page that reaches a loopback port by pointing its own name at 127.0.0.1."""
        server = request.scope.get("server")
        host = re.sub(r":\d*$", "", request.headers.get("host", "")).lower()
        if server and is_loopback(server[0]) and not (is_loopback(host) or host in self.hosts or "*" in self.hosts):
            raise ForeignHostError(
                f"the Host {one_line(host)!r} is refused on loopback; behind a proxy, allow it with --allow-host "
                "or allowed_hosts"
            )
