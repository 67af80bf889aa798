"""A store as one owner's handle sees it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from midrun.kernel.data.errors import MidrunError
from midrun.kernel.data.header import Header
from midrun.kernel.store.base import Store
from midrun.kernel.store.transaction import Rule, Transaction
from midrun.kernel.store.watch import Watch

T = TypeVar("T")


class _WouldCreateError(Exception):
    pass


@Store.register
class OwnersStore:
    """Passes everything on to a store, but sees to the owner of one session in every transaction on that.

    Args:
        refusal: Is raised if the session is not that owner's. With `None`, anyone's may be used.
    """

    def __init__(self, store: Store, session: str, owner: str, refusal: MidrunError | None) -> None:
        self._store, self._session, self._owner, self._refusal = store, session, owner, refusal

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def transact(self, session: str, rule: Rule[T], *args: Any) -> T:
        if session != self._session:
            return await self._store.transact(session, rule, *args)
        try:
            return await self._store.transact(session, self._as_owner, self._refusal is None, rule, *args)
        except _WouldCreateError:
            pass
        async with self._store.room_for(self._owner, "session"):
            return await self._store.transact(session, self._as_owner, True, rule, *args)

    def transact_sync(self, session: str, rule: Rule[T], *args: Any) -> T:
        if session != self._session:
            return self._store.transact_sync(session, rule, *args)
        result: T = self._store.transact_sync(session, self._as_owner, True, rule, *args)
        return result

    async def read(self, session: str, rule: Rule[T], *args: Any) -> T:
        if session != self._session:
            return await self._store.read(session, rule, *args)
        return await self._store.read(session, self._as_owner, False, rule, *args)

    def peek(self, session: str) -> Header | None:
        if (header := self._store.peek(session)) and session == self._session:
            self._check(header)
        return header

    @contextmanager
    def watch(self, session: str) -> Iterator[Watch]:
        with self._store.watch(session) as watch:
            if session == self._session:
                watch.check = self._check
            yield watch

    async def _as_owner(self, tx: Transaction, may_create: bool, rule: Rule[T], *args: Any) -> T:
        self._check(tx.header)
        is_new = _is_unused(tx.header)
        if is_new:
            tx.header.owner = self._owner  # It is stored only if the rule writes anything.
        result = await rule(tx, *args)
        if is_new and tx.dirty and not may_create:
            raise _WouldCreateError
        return result

    def _check(self, header: Header) -> None:
        if self._refusal and header.owner != self._owner and not _is_unused(header):
            raise type(self._refusal)(*self._refusal.args)


def _is_unused(header: Header) -> bool:
    return header.owner is None and not header.last_event
