"""Stands between a session and the real store, so that its process can be frozen, killed or left in doubt."""

import asyncio

from midrun import StoreError
from midrun.store.base import Store


@Store.register
class Cable:
    def __init__(self, store, random, counts):
        self.dead = False
        self.awake = asyncio.Event()
        self.awake.set()
        self.leases = _Leases(store.leases)
        self._store, self._random, self._counts = store, random, counts

    def __getattr__(self, name):
        return getattr(self._store, name)

    def __setattr__(self, name, value):
        # The store is shared, so this process hears of effects only by looking for them.
        if not name.startswith("on_"):
            super().__setattr__(name, value)

    def freeze(self):
        """Its lease is no longer kept up, and nothing that it writes gets through until `awake` is set."""
        self.awake.clear()
        for token in list(self.leases):
            self._store.leases.pop(token, None)

    def kill(self):
        self.dead, self.lease = True, 0
        self.awake.set()

    async def transact(self, session, rule, *args):
        await self.awake.wait()
        if self.dead:
            raise StoreError("this process is dead")
        result = await self._store.transact(session, rule, *args)
        if rule.__name__ == "fenced" and self._random.random() < 0.002:
            self._counts["commits left unconfirmed"] += 1
            raise StoreError("the commit went through, but its reply was lost")
        return result

    async def close(self):
        pass  # The store is shared with every other session.


class _Leases(dict):
    """The tokens of this session's readers, mirrored in the store's own."""

    def __init__(self, shared):
        self._shared = shared

    def __setitem__(self, token, session):
        super().__setitem__(token, session)
        self._shared[token] = session

    def pop(self, token, default=None):
        self._shared.pop(token, None)
        return super().pop(token, default)
