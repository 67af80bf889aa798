"""One session's life under random sends, edits, interrupts, cancels, approvals, freezes and crashes."""

import asyncio
import random
from contextlib import suppress
from dataclasses import dataclass
from unittest.mock import patch

from midrun import MessageStateError, MidrunError, Session, events
from midrun.model.tasks import in_background
from midrun.session.local import Home, LocalSession
from tests.campaign.cable import Cable
from tests.campaign.provider import Provider

MESSAGES = 100
SECRET = "metadata-that-must-stay-off-the-wire"


@dataclass
class Sent:
    """What the sender knows: what it sent, and what each of its own calls returned."""

    number: int
    id: str
    mode: str
    source: str | None
    edits: int = 0
    taken_back: bool = False

    @property
    def token(self):
        return f"m{self.number}v{self.edits}"


class Episode:
    def __init__(self, store, seed, counts):
        self.seed, self.counts = seed, counts
        self.random = random.Random(seed)
        self.provider = Provider(random.Random(f"provider {seed}"), counts)
        self.sender = LocalSession(Home(store, None), f"episode-{seed}")
        self.sent: list[Sent] = []
        self.approved = set()
        self._store = store
        self._session = self._cable = None

    async def run(self, patience):
        await self._start_worker()
        actions = {
            self._send: 100,
            self._retry: 4,
            self._edit: 8,
            self._withdraw: 3,
            self._cancel: 2,
            self._stop: 1,
            self.sender.resume: 6,
            self._crash: 1.5,
            self._freeze: 1.5,
            self._let_it_work: 40,
        }
        try:
            async with asyncio.timeout(patience), in_background(self._answer_approvals()):
                while len(self.sent) < MESSAGES:
                    await self.random.choices(list(actions), list(actions.values()))[0]()
                self.provider.calm = True
                while (await self.sender.wait_idle()).held:
                    await self.sender.resume()
        finally:
            await self._session.close()

    async def _start_worker(self):
        while True:
            self._cable = Cable(self._store, self.random, self.counts)
            with patch("midrun.session.session.open_store", return_value=self._cable):
                self._session = Session(self.provider.agent, id=self.sender.id)
            if (await self._session.__aenter__()).runs_here:
                return
            await self._session.close()
            await asyncio.sleep(0.1)  # On Postgres the last worker's lease has to run out.

    async def _send(self):
        number, choose = len(self.sent), self.random.choice
        mode, source = choose(["steer", "follow_up"]), choose([None, "ci", "slack"])
        interrupt = mode == "steer" and self.random.random() < 0.1
        message = await self.sender.send(
            f"m{number}v0",
            mode=mode,
            delivery_mode=choose(["one_at_a_time", "all", "all"]),
            metadata={"source": source, "note": SECRET},
            key=str(number),
            interrupt=interrupt,
        )
        self.sent.append(Sent(number, message.id, mode, source))
        self.counts.update(messages=1, interrupts=interrupt)

    async def _retry(self):
        if self.sent:
            old = self.random.choice(self.sent)
            assert (await self.sender.send(old.token, key=str(old.number))).id == old.id

    async def _edit(self):
        if self.sent:
            target = self.random.choice(self.sent[-6:])
            with suppress(MessageStateError):
                await self.sender.queue.edit(target.id, f"m{target.number}v{target.edits + 1}")
                target.edits += 1
                self.counts["edits"] += 1

    async def _withdraw(self):
        if self.sent:
            with suppress(MessageStateError):
                self._taken_back([await self.sender.queue.withdraw(self.random.choice(self.sent[-6:]).id)])

    async def _cancel(self):
        self.counts["cancels"] += 1
        self._taken_back(await self.sender.cancel())

    def _taken_back(self, messages):
        for message in messages:
            self.sent[int(message.key)].taken_back = True
            self.counts["withdrawn"] += 1

    async def _stop(self):
        self.counts["stops"] += 1
        await self.sender.stop()

    async def _crash(self):
        self.counts["crashes"] += 1
        self._cable.freeze()
        self._cable.kill()
        await self._session.close()
        await self._start_worker()

    async def _freeze(self):
        """The worker stalls until another has taken over and worked for a while, and then wakes."""
        self.counts["freezes"] += 1
        session, cable = self._session, self._cable
        cable.freeze()
        await self._let_it_work()
        await self._start_worker()
        for _ in range(3):
            await self._let_it_work()
        cable.awake.set()
        await session.close()

    async def _let_it_work(self):
        """Wait for a few more events, so that the faults keep pace with the agent on any machine."""
        with self._store.watch(self.sender.id) as watch, suppress(TimeoutError):
            target = (await watch.until(lambda header: True)).last_event + self.random.randint(1, 12)
            async with asyncio.timeout(2 if self._cable.awake.is_set() else 0.03):
                await watch.until(lambda header: header.last_event >= target or not header.busy)

    async def _answer_approvals(self):
        async for event in self.sender.events(0):
            if isinstance(event, events.ApprovalRequested):
                self.counts["approvals"] += 1
                if allow := self.random.random() < 0.5:
                    self.approved.add(event.args["number"])
                with suppress(MidrunError):  # The turn has moved on.
                    await self.sender.approve(event.id, allow)
