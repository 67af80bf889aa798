"""The OpenAPI document, built from the routes so that it cannot drift from them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from midrun import __version__
from midrun.model.validation import SESSION_ID_PATTERN
from midrun.views.http.bodies import Error, Query
from midrun.views.http.routes import HEALTH, Route

_ERRORS = {
    "400": "Malformed, an unknown field, or a foreign Host",
    "401": "The token is missing or wrong",
    "404": "No such session, message, approval or subagent",
    "408": "The body did not arrive in time",
    "409": "Refused: the queue is full, it is too late, or the session is in another state",
    "413": "Too large",
    "503": "The store is away, so nothing was confirmed; retry with the same key",
}


def document(routes: Sequence[Route]) -> dict[str, Any]:
    kinds = [Error, *(route.gives for route in routes if route.gives)]
    kinds += [route.takes for route in routes if route.takes and not issubclass(route.takes, Query)]
    schemas, shared = TypeAdapter.json_schemas(
        [(kind, "validation", TypeAdapter(kind)) for kind in dict.fromkeys(kinds)],
        ref_template="#/components/schemas/{model}",
    )

    def as_json(kind: Any) -> dict[str, Any]:
        return {"application/json": {"schema": schemas[kind, "validation"]}}

    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        content = as_json(route.gives) if route.gives else {"text/event-stream": {"schema": {"type": "string"}}}
        operation = paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": route.handler.__name__,
            "summary": route.handler.__doc__,
            "parameters": _parameters(route),
            "responses": {
                str(route.status): {"description": "Done", "content": content},
                **{status: {"description": text, "content": as_json(Error)} for status, text in _ERRORS.items()},
            },
            "security": [] if route is HEALTH else [{"bearer": []}],
        }
        if route.takes and not issubclass(route.takes, Query):
            operation["requestBody"] = {"required": True, "content": as_json(route.takes)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "midrun", "version": __version__},
        "servers": [{"url": "."}],  # Relative, so that it holds wherever the app is mounted.
        "paths": paths,
        "components": {"schemas": shared["$defs"], "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }


def _parameters(route: Route) -> list[dict[str, Any]]:
    identifier = {"type": "string", "pattern": f"^{SESSION_ID_PATTERN}$"}
    found = [
        {"name": name, "in": "path", "required": True, "schema": identifier}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    if route.takes and issubclass(route.takes, Query):
        fields = route.takes.model_json_schema()["properties"]
        found += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    return found
