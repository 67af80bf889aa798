"""What the bridges share: how one plugs into a server, and how it reads a request."""

from __future__ import annotations

import json
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeAlias

from midrun.model.errors import InvalidMessageError

Json: TypeAlias = dict[str, Any]
Hook: TypeAlias = Callable[[Mapping[str, str], bytes], Awaitable[Json]]
"""Takes a request's headers, by lower-case name, and its body. It returns only once what it took is committed."""


class Bridge(Protocol):
    """It gives the pool its destination and carriers when it is made, so make it before the pool starts."""

    @property
    def hooks(self) -> Mapping[str, Hook]:
        """What it serves under `/hooks/NAME`."""

    def running(self) -> AbstractAsyncContextManager[None]:
        """Enter it before the server and the pool, and leave it after them."""


def secret(variable: str) -> str | None:
    """A token or secret from the environment. One that was saved with a line break after it still works."""
    return os.environ.get(variable, "").strip() or None


def needed_secret(variable: str, what: str) -> str:
    if (value := secret(variable)) is None:
        raise InvalidMessageError(f"set {variable} to {what}")
    return value


def json_object(body: bytes | str) -> Json:
    try:
        data = json.loads(body)
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise InvalidMessageError("the body must be a JSON object: set the webhook's content type to application/json")
    return data
