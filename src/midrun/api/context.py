"""What an operation acts on: one session, or the home of all that a process holds of a store."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar, cast

from midrun.api.destinations import Destinations
from midrun.api.grants import OPERATOR, Grant
from midrun.kernel.data import validation
from midrun.kernel.data.errors import (
    DamagedError,
    ForbiddenError,
    InvalidMessageError,
    NotFoundError,
    SessionStateError,
)
from midrun.kernel.data.events import Event
from midrun.kernel.data.header_formats import UNKNOWN_ANCESTOR
from midrun.kernel.data.message import safe_source
from midrun.kernel.data.text import one_line
from midrun.kernel.queue.message_queue import M, MessageQueue
from midrun.kernel.rules import hooks
from midrun.kernel.store.base import Store, read_header
from midrun.kernel.store.owned import OwnersStore
from midrun.kernel.store.transaction import Rule, Transaction

T = TypeVar("T")


class StoredTokens(Protocol):
    """The bearer tokens that a store holds."""

    async def find(self, secret: str) -> tuple[str, Grant] | None:
        """The id of the token with that secret, and its grant. `None` means that the secret is of another kind."""

    async def check(self, id: str, seen: int | None = None) -> int:
        """Raise `UnauthorizedError` if it has been revoked. Passing the last result as `seen` saves a read."""

    async def follow(self, id: str) -> None:
        """Wait until it is revoked, and then raise as `check` does."""


@dataclass(frozen=True, kw_only=True)
class Extension:
    """What a feature adds to the core operations and the server. Its `operations.py` has it as `EXTENSION`."""

    parent_of: Callable[[Store, str], Awaitable[str | None]] | None = None
    """Gives the session that one depends on. A server of one session also serves all that depend on it."""
    delete: Callable[[Store, str], Awaitable[bool | None]] | None = None
    """Takes the place of `Store.delete`, to remove what lies outside the store too."""
    erase: Callable[[Store, str], Awaitable[None]] | None = None
    """Removes what it keeps of an owner outside their sessions."""
    tokens: Callable[[Store], StoredTokens] | None = None
    """Gives the tokens that a server admits beside its own."""
    destinations: Callable[[Store], Destinations] | None = None
    """Gives the places that a message's `reply_to` may name."""
    lookups: Sequence[Callable[[str, str], str]] = ()
    """Each becomes a method of a session that gives another's handle. It checks that id against the session's own."""


class Home:
    """What the sessions of one store share in this process. This one runs nothing, and is never closed."""

    agent_name: str | None = None
    """The agent that a session belongs to if it is created from here."""
    has_closed = False
    """Whether listeners and waiters should give up."""
    trouble: Event | None = None
    """The latest event that could not be stored."""

    def __init__(self, store: Store, max_pending: int | None, extensions: Sequence[Extension]) -> None:
        self.store = store
        self.max_pending = max_pending
        self.extensions = extensions
        self.destinations = next((each.destinations for each in extensions if each.destinations), Destinations)(store)

    async def ready(self) -> None:
        """Called before anything that gives a session work."""

    async def check_model(self, session: str, name: str) -> None:
        """Refuse a model that the session's agent could not use. Only a process that has the agent can tell."""

    async def aside(self, session: str, question: str) -> str:
        raise SessionStateError("an aside needs the agent, which this process has not: ask a server that runs it")

    def check_caller_name(self, name: str) -> None:
        """Refuse a name whose messages the model would take for a feature's own."""
        if what := hooks.automatic_source(safe_source(name)):
            raise InvalidMessageError(f"the name {name!r} would read as {what}: choose another")

    async def depends_on(self, id: str, ancestor: str) -> bool:
        """Whether a session is `ancestor`, or was made by it or by one that was, as a fork or a teammate is."""
        with suppress(DamagedError):
            own, theirs = await self.store.read(id, read_header), await self.store.read(ancestor, read_header)
            if id != ancestor and own.version and UNKNOWN_ANCESTOR not in own.ancestors:
                return theirs.incarnation in own.ancestors
        seen, unread = {id}, [id]  # It is damaged, is yet to be made, or is of format 2.
        while unread and ancestor not in seen:
            child = unread.pop()
            for extension in self.extensions:
                parent = await extension.parent_of(self.store, child) if extension.parent_of else None
                if parent and parent not in seen:
                    seen.add(parent)
                    unread.append(parent)
        return ancestor in seen


class Owner(NamedTuple):
    """Whose a handle is. A session that is created through it becomes theirs."""

    name: str
    others: Literal["refused", "hidden", "allowed"] = "refused"
    """What it makes of a session that is not theirs. A `hidden` one is refused as an unused id is."""

    @staticmethod
    def of(caller: Grant) -> Owner | None:
        if caller is OPERATOR:
            return None
        return Owner(caller.name, "hidden" if caller.sessions is None else "allowed")


@dataclass(frozen=True)
class SessionContext:
    """One session, as an operation sees it."""

    home: Home
    id: str
    owner: Owner | None
    queue: MessageQueue

    @classmethod
    def of(cls, home: Home, id: str, owner: Owner | None = None) -> Self:
        store = home.store
        if owner is not None:
            validation.check_name("owner", owner.name, validation.MAX_KEY_CHARS)
            refusals = {
                "refused": ForbiddenError(f"session {id} does not belong to {owner.name!r}"),
                "hidden": NotFoundError(f"no session has the id {id!r}"),
            }
            store = cast(Store, OwnersStore(store, id, owner.name, refusals.get(owner.others)))
        return cls(home, id, owner, MessageQueue(home.max_pending, store=store, session=id))

    @property
    def store(self) -> Store:
        """It sees to the owner, so no operation need."""
        return self.queue._store

    @property
    def loads_attachments(self) -> bool:
        return self.queue._loads_attachments

    def without_attachments(self) -> Self:
        queue = copy.copy(self.queue)
        queue._loads_attachments = False
        return replace(self, queue=queue)

    def beside(self, id: str) -> Self:
        """Another session, for the same caller."""
        other = self.of(self.home, id, self.owner)
        return other if self.loads_attachments else other.without_attachments()

    async def read(self, rule: Rule[T], *args: Any) -> T:
        """Run a rule that changes nothing."""
        return await self.store.read(self.id, rule, *args)

    async def transact(self, rule: Rule[T], *args: Any) -> T:
        """Run a rule, and commit all that it changes or none of it."""
        return await self.store.transact(self.id, rule, *args)

    async def transact_messages(self, rule: Rule[M], *args: Any) -> M:
        """`transact` for a rule that gives messages. They come with their attachments, unless it is without those."""
        return await self.queue._give(rule, *args)

    @asynccontextmanager
    async def room_for(self, thing: str) -> AsyncIterator[None]:
        """Raise `LimitError` unless its owner may have another, which is to be added inside."""
        async with self.store.room_for((await self.read(read_header)).owner, thing):
            yield

    async def transact_creating(self, title: str, rule: Rule[T], *args: Any) -> T:
        """`transact` for a rule that, like a first message, creates the session if there is none."""

        async def create(tx: Transaction) -> T:
            header = tx.header
            if not header.last_event:
                header.title = header.title or one_line(title)
            if header.agent is None:
                header.agent = self.home.agent_name
            return await rule(tx, *args)

        await self.home.ready()
        return await self.transact(create)
