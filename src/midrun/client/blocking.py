"""A small client for the HTTP API."""

from __future__ import annotations

import base64
import json
import os
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias
from urllib.parse import quote

import httpx2

from midrun.client import endpoint
from midrun.model import errors

if TYPE_CHECKING:
    from midrun.model.events import Event

Json: TypeAlias = dict[str, Any]

_ERRORS = {
    kind.code: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, errors.MidrunError) and "code" in vars(kind)
}
_HEARTBEAT_SECONDS = 15
_RECONNECTS = 10
_RECONNECT_SECONDS = 0.5


class Client:
    """Talks to a live session. Its methods block, return the API's JSON, and raise the library's own errors.

    When nothing answers, the error is also a `ConnectionError`; for a wrong token, a `PermissionError`.

    Args:
        url: The server's address. By default the endpoint file is looked for in this folder and those above.
        token: By default the endpoint file's or, with a `url`, `MIDRUN_TOKEN`.
        session: The session's id, on a server that has many.
        timeout: Seconds to wait for an answer.
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, session: str | None = None, timeout: float = 30
    ) -> None:
        if url is None:
            url, found, session = _discover(session)
            token = token or found
        token = token or os.environ.get("MIDRUN_TOKEN") or _published_token(url)
        try:
            address = httpx2.URL(url.strip())
        except httpx2.InvalidURL as error:
            raise errors.InvalidMessageError(f"the URL is malformed: {error}") from None
        if address.scheme not in ("http", "https") or not address.host:
            raise errors.InvalidMessageError("the URL must start with http:// or https://")
        self._where = address.netloc.decode()
        self._root = str(address).rstrip("/").removesuffix("/messages")
        self._prefix = "" if session is None else f"/sessions/{_segment(session)}"
        self._timeout = timeout
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {endpoint.checked_token(token)}"},
            trust_env=not endpoint.is_loopback(address.host),  # A proxy has no business with a loopback token.
            verify=address.scheme == "https",  # Plain HTTP has nothing to verify, and certificates are slow to load.
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def send(self, text: str = "", *, files: Mapping[str, bytes] | None = None, **fields: Any) -> Json:
        """Send a message, and return `{id, delivery}`.

        Args:
            text: It may be empty if there are `files`.
            files: The bytes of each attachment, by name.
            **fields: The other fields of `POST /messages`, such as `source`, `mode` and `key`.
        """
        if files:
            fields["attachments"] = [{"name": n, "data": base64.b64encode(data).decode()} for n, data in files.items()]
        return self._call("POST", "/messages", {"text": text, **fields})

    def get(self, id: str, wait: float = 0) -> Json:
        """One message, waiting up to `wait` seconds for its `answer`."""
        return self._call("GET", f"/messages/{_segment(id)}?wait={wait}", longer=wait)

    def pending(self) -> list[Json]:
        return list(self._call("GET", "/messages")["messages"])

    def edit(self, id: str, text: str) -> Json:
        return self._call("PATCH", f"/messages/{_segment(id)}", {"text": text})

    def move(self, id: str, before: str | None = None) -> Json:
        return self._call("PATCH", f"/messages/{_segment(id)}", {"before": before})

    def set_priority(self, id: str, priority: str) -> Json:
        return self._call("PATCH", f"/messages/{_segment(id)}", {"priority": priority})

    def withdraw(self, id: str) -> Json:
        return self._call("DELETE", f"/messages/{_segment(id)}")

    def cancel(self) -> list[Json]:
        return list(self._call("POST", "/cancel")["messages"])

    def stop(self) -> list[Json]:
        return list(self._call("POST", "/stop")["messages"])

    def resume(self) -> list[Json]:
        return list(self._call("POST", "/resume")["messages"])

    def approve(self, id: str, approved: bool = True, *, reason: str | None = None) -> None:
        self._call("POST", f"/approvals/{_segment(id)}", {"approved": approved, "reason": reason})

    def status(self) -> Json:
        return self._call("GET", "/status")

    def history(self) -> list[Json]:
        """The conversation, as data for pydantic-ai's `ModelMessagesTypeAdapter`."""
        return list(self._request("GET", f"{self._prefix}/history"))

    def sessions(self, limit: int = 100) -> list[Json]:
        """The status of the server's sessions that changed last."""
        return list(self._request("GET", f"/sessions?limit={limit}")["sessions"])

    def delete(self, session: str) -> None:
        """Remove one of the server's sessions."""
        self._request("DELETE", f"/sessions/{_segment(session)}")

    def events(self, after: int | None = None) -> Generator[Event, None, None]:
        """The session's events, from the first iteration on or `after` that `seq`.

        After a break it goes on where it was. It raises a `ConnectionError` if ten tries in a row fail.
        """
        from midrun.model.events import Event

        tries_left = 0
        while True:
            try:
                query = "" if after is None else f"?after={after}"
                with self._stream("GET", f"{self._prefix}/events{query}", longer=_HEARTBEAT_SECONDS) as reply:
                    for line in reply.iter_lines():
                        if line.startswith("id: "):
                            tries_left = _RECONNECTS
                            after = int(line[4:]) if after is None else after
                        elif line.startswith("data: "):
                            event = Event.from_json(json.loads(line[6:]))
                            after = event.seq
                            yield event
                raise errors.UnreachableError(f"the session at {self._where} has closed")
            except (errors.UnreachableError, errors.StoreError, json.JSONDecodeError) as error:
                if not tries_left:
                    raise errors.UnreachableError(str(error)) from None
                tries_left -= 1
                time.sleep(_RECONNECT_SECONDS)

    def _call(self, method: str, path: str, body: Json | None = None, longer: float = 0) -> Json:
        return dict(self._request(method, self._prefix + path, body, longer))

    def _request(self, method: str, path: str, body: Json | None = None, longer: float = 0) -> Any:
        with self._stream(method, path, body, longer) as reply:
            return self._decoded(reply)

    @contextmanager
    def _stream(self, method: str, path: str, body: Json | None = None, longer: float = 0) -> Iterator[httpx2.Response]:
        try:
            with self._http.stream(
                method,
                self._root + path,
                content=None if body is None else json.dumps(body),
                headers=None if body is None else {"Content-Type": "application/json"},
                timeout=httpx2.Timeout(self._timeout, read=self._timeout + longer),
            ) as reply:
                if not reply.is_success:
                    raise self._refusal(reply)
                yield reply
        except httpx2.TransportError as error:
            raise errors.UnreachableError(f"no session answers at {self._where}: {str(error) or 'timed out'}") from None

    def _refusal(self, reply: httpx2.Response) -> errors.MidrunError:
        data = self._decoded(reply)
        if not isinstance(data, dict) or not isinstance(data.get("code"), str):
            return self._not_midrun(reply)
        return _ERRORS.get(data["code"], errors.MidrunError)(data.get("error"))

    def _decoded(self, reply: httpx2.Response) -> Any:
        try:
            return json.loads(reply.read())
        except ValueError:
            raise self._not_midrun(reply) from None

    def _not_midrun(self, reply: httpx2.Response) -> errors.UnreachableError:
        return errors.UnreachableError(f"{self._where} gave an answer that is not midrun's (HTTP {reply.status_code})")


def _segment(name: str) -> str:
    if not name.strip(".") or "/" in name:
        raise errors.InvalidMessageError(f"{name!r} is not an id")
    return quote(name.encode(errors="replace"), safe="")


def _discover(session: str | None) -> tuple[str, str, str | None]:
    """The URL and token of the nearest endpoint that can serve `session`, and the id to use with it."""
    names = (endpoint.SESSION_FILE, endpoint.SERVER_FILE)
    url, token, _ = endpoint.find(Path.cwd(), names if session is None else names[::-1])
    if session is not None and url.endswith("/messages"):
        with Client(url, token=token) as listener:
            if (live := listener.status()["id"]) != session:
                raise errors.NotFoundError(f"the session that listens here is {live}, not {session}")
        return url, token, None
    return url, token, session


def _published_token(url: str) -> str:
    for name in (endpoint.SERVER_FILE, endpoint.SESSION_FILE):
        try:
            found = endpoint.find(Path.cwd(), (name,))
        except errors.UnreachableError:
            continue
        if found.url.removesuffix("/messages") == url.strip().rstrip("/").removesuffix("/messages"):
            return found.token
    raise errors.UnauthorizedError("there is no token for this URL: set MIDRUN_TOKEN")
