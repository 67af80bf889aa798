import asyncio
import inspect


async def until(check):
    """Poll what offers no event to wait on, until `check` gives something true."""
    async with asyncio.timeout(60):
        while True:
            result = check()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(0.02)


async def settled(session):
    """The session's outbox, once nothing runs and nothing is owed."""

    async def quiet():
        status = await session.status()
        return not status.owed and (status.state == "idle" or status.parked)

    await until(quiet)
    return await session.outbox()


class Inbox(list):
    """A destination that raises each of `troubles` in turn, and then keeps what it is given."""

    def __init__(self, *troubles):
        self.troubles, self.attempts = list(troubles), []

    async def __call__(self, reply):
        self.attempts.append(reply)
        if self.troubles:
            raise self.troubles.pop(0)
        self.append(reply)

    @property
    def told(self):
        return [(reply.outcome or reply.type, [message.text for message in reply.messages]) for reply in self]
