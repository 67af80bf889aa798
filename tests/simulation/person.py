"""Someone who uses a session, its forks and its teammates through the public protocol, and notes what calls give."""

import asyncio
from contextlib import suppress

from midrun import MessageStateError, NotFoundError, QueueFullError, SessionStateError, StoreError
from tests.simulation.database import LEASE
from tests.simulation.logs import SECRET, Jump, Sent, Timer

PATIENCE = 400
"""Seconds after which a session that is still busy is stuck. No wait that an episode causes comes near it."""

_LANES = {"steer": "steering", "follow_up": "follow_up"}


async def persist(call, *args, **options):
    """Call again for as long as the store is away."""
    while True:
        try:
            return await call(*args, **options)
        except StoreError:
            await asyncio.sleep(0.1)


class Person:
    """Its calls are one at a time, so their order is known. Only those that may be repeated lose their answers."""

    def __init__(self, plan, random, logs, root):
        self.sessions = self.link = None
        self.ids = [root]
        self._plan, self._random, self._logs, self._root = plan, random, logs, root
        self._may_repeat = False
        self._sent = {}
        self._by_id = {}
        self._timers = []
        self._undo = {}
        self._forks = {}

    def trouble(self):
        if self._may_repeat and "lost commits" in self._plan and self._random.random() < self._may_repeat:
            self._logs.note(f"lost {(lost := self._random.choice(['commit', 'acknowledgement']))}s", self._root)
            return lost
        return None

    async def act(self):
        menu = {
            "edits": {self._edit: 6, self._move: 8, self._promote: 6, self._withdraw: 3, self._discard: 0.3},
            "interrupts": {self._interrupt: 3},
            "halts": {self._cancel: 2, self._stop: 2, self._hold: 2},
            "schedules": {self._schedule: 5, self._cancel_schedule: 1.5},
            "branches": {self._rewind: 4, self._fork: 2, self._merge: 3},
            "compaction": {self._compact: 3},
            "teams": {self._meet_team: 10, self._dissolve: 0.3},
        }
        acts = {self._send_some: 45, self._send_again: 2, self._resume: 5, self._retry: 2, self._wait: 1.5}
        acts |= {act: weight for feature in menu if feature in self._plan for act, weight in menu[feature].items()}
        await self.send(self.sessions.session(self._root))
        for _ in range(self._plan.acts):
            await asyncio.sleep(self._random.expovariate(1 / self._plan.pause))
            session = self.sessions.session(self._random.choice([self._root, *self.ids]))
            with suppress(MessageStateError, StoreError):
                await self._random.choices(list(acts), list(acts.values()))[0](session)

    async def _repeating(self, call, *args, **options):
        self._may_repeat = 0.02
        try:
            return await persist(call, *args, **options)
        finally:
            self._may_repeat = False

    # Sending

    async def _send_some(self, session):
        choose = self._random.choice
        if (count := self._random.randint(1, self._plan.burst)) > 2:
            mode = choose([None, "steer", "follow_up"])
            for _ in range(count):
                await self.send(session, mode, "all")
        else:
            for _ in range(count):
                interrupt = "interrupts" in self._plan and self._random.random() < 0.15
                mode = "steer" if interrupt else None
                await self.send(session, mode, choose(["all", "one_at_a_time"]), interrupt)

    async def send(self, session, mode=None, delivery_mode="one_at_a_time", interrupt=False):
        logs, choose = self._logs, self._random.choice
        name, start = logs.name("m"), logs.now
        mode, source = mode or choose(list(_LANES)), choose([None, "ci"])
        replies = "replies" in self._plan and self._random.random() < min(0.5, 2 / self._plan.burst)
        with suppress(QueueFullError):
            message = await self._repeating(
                session.send,
                f"{name}v0",
                mode=mode,
                delivery_mode=delivery_mode,
                metadata={"source": source, "note": SECRET},
                key=name,
                interrupt=interrupt,
                reply_to={"to": "desk", "place": choose([1, 2])} if replies else None,
            )
            sent = Sent(name, session.id, _LANES[mode], source, (start, logs.now), message.id, replies, interrupt)
            self._accept(sent, delivery_mode, *["interrupt"] * interrupt, *["reply_to"] * replies)
            logs.counts["interrupts"] += interrupt
            return sent
        logs.note("sends refused by a full queue", name)
        return None

    def _accept(self, sent, *details):
        self._logs.sent[sent.name] = self._by_id[sent.id] = sent
        self._logs.lanes[sent.session, sent.lane].append(sent)
        self._sent.setdefault(sent.session, []).append(sent)
        self._logs.note("messages", sent.name, sent.id, sent.session, sent.lane, sent.source, *details)

    def _recent(self, session):
        recent = [sent for sent in self._sent.get(session.id, [])[-3 - self._plan.burst :] if sent.id]
        if not recent:
            raise MessageStateError("there is nothing to change")
        return self._random.choice(recent)

    async def _send_again(self, session):
        sent = self._recent(session)
        self._logs.note("sends repeated by key", sent.name)
        with suppress(QueueFullError):
            if (await session.send(sent.token, key=sent.name)).id == sent.id:
                return
        self._logs.complaints.append(f"repeated: the key of {sent.name} was not known again")

    # Changing what waits

    async def _edit(self, session):
        sent = self._recent(session)
        await session.queue.edit(sent.id, f"{sent.name}v{sent.edits + 1}")
        sent.edits += 1
        self._logs.note("edits", sent.token)

    async def _move(self, session):
        sent, start = self._recent(session), self._logs.now
        waiting = [self._by_id.get(message.id) for message in await session.queue.pending()]
        before = self._random.choice([None, *(each for each in waiting if each and each.lane == sent.lane)])
        if before is not sent:
            await session.queue.move(sent.id, before and before.id)
            self._logs.note("moves", sent.name, "before", before and before.name)
            self._place(sent, sent.lane, before, start)
            sent.moves.append((self._logs.now, await self._check_shown(session)))

    async def _promote(self, session):
        sent, start = self._recent(session), self._logs.now
        lane = "follow_up" if sent.lane == "steering" else "steering"
        with suppress(QueueFullError):
            await session.queue.set_priority(sent.id, lane)
            self._logs.note("promotions" if lane == "steering" else "demotions", sent.name)
            self._place(sent, lane, None, start)

    async def _interrupt(self, session):
        sent, start = self._recent(session), self._logs.now
        with suppress(QueueFullError):
            await session.change(sent.id, interrupt=True)
            self._logs.note("interrupts", sent.name)
            sent.interrupts = True
            if sent.lane != "steering":
                self._place(sent, "steering", None, start)

    def _place(self, sent, lane, before, start):
        self._logs.lanes[sent.session, sent.lane].remove(sent)
        line = self._logs.lanes[sent.session, lane]
        line.insert(line.index(before) if before else len(line), sent)
        sent.lane, sent.placed = lane, (start, self._logs.now)

    async def _check_shown(self, session):
        shown = [message.id for message in await persist(session.queue.pending)]
        ids = set(shown)
        wanted = [sent.id for lane in _LANES.values() for sent in self._logs.lanes[session.id, lane] if sent.id in ids]
        if [id for id in shown if id in self._by_id] != wanted:
            self._logs.complaints.append(f"order: {session.id} shows its queue in another order than it was put in")
        return ids

    async def _withdraw(self, session):
        self._taken_back("withdrawals", session, [await session.queue.withdraw(self._recent(session).id)])

    async def _discard(self, session):
        gone = await session.queue.discard_follow_up(lambda message: message.id not in self._by_id)
        self._taken_back("discards", session, gone)

    def _taken_back(self, how, session, messages):
        names = [message.content.partition("v")[0] for message in messages]
        self._logs.note(how, session.id, names)
        self._logs.counts["messages taken back"] += len(names)
        for name in names:
            self._logs.sent[name].taken_back = True

    # Halting and going on

    async def _halting(self, session, call):
        start = self._logs.now
        try:
            return await call
        finally:  # Its worker may be the last to hear.
            self._logs.halts[session.id].append((start, self._logs.now + 3 * LEASE))

    async def _cancel(self, session):
        self._taken_back("cancels", session, await self._halting(session, session.cancel()))

    async def _stop(self, session):
        self._held("stops", session, await self._halting(session, session.stop()))

    async def _hold(self, session):
        self._held("holds", session, await session.queue.hold())

    def _held(self, how, session, messages):
        held = [self._by_id[message.id] for message in messages if message.id in self._by_id]
        self._logs.note(how, session.id, [sent.name for sent in held])
        self._logs.stops.append((self._logs.now, held))

    async def _resume(self, session):
        self._logs.resumes[session.id].append(self._logs.now)
        self._logs.note("resumes", session.id, len(await session.resume()))

    async def _retry(self, session):
        with suppress(SessionStateError):
            start, released = self._logs.now, await session.retry()
            self._logs.resumes[session.id].append(start)
            self._logs.note("retries", session.id, len(released))

    async def _wait(self, session):
        try:
            async with asyncio.timeout(PATIENCE):
                await session.wait_idle()
        except TimeoutError:
            self._logs.complaints.append(f"stuck: {await persist(session.status)}")

    async def _compact(self, session):
        with suppress(SessionStateError):
            self._logs.note("compactions", session.id, await session.compact(wait=False))

    # Schedules

    async def _schedule(self, session):
        name, after, times = self._logs.name("s"), self._random.uniform(0, 4), self._random.choice([1, 1, 3])
        timing = {"every": 1.5, "max_fires": times} if times > 1 else {}
        timer = Timer(f"{name}v0", session.id, self._logs.now + after, times)
        mode = self._random.choice(list(_LANES))
        made = await self._repeating(session.schedule, timer.token, after=after, key=name, mode=mode, **timing)
        self._logs.note("schedules", timer.token, session.id, mode, after, times)
        self._logs.timers.append(timer)
        self._timers.append((made.id, timer))

    async def _cancel_schedule(self, _):
        if self._timers:
            id, timer = self._random.choice(self._timers[-3:])
            with suppress(NotFoundError):
                await self.sessions.session(timer.session).cancel_schedule(id)
                self._logs.note("cancelled schedules", timer.token)
                timer.cancelled = True

    # Going back and branching

    async def _checkpoint(self, session):
        """A checkpoint, and the conversation that it should have."""
        known = [
            (each.id, {"before": self._by_id[each.message]} if each.message else self._undo[session.id, each.id])
            for each in await session.checkpoints()
            if each.message in self._by_id or (session.id, each.id) in self._undo
        ]
        if not known:
            raise MessageStateError("there is nothing to go back to")
        undoing = [each for each in known if "of" in each[1]]
        return self._random.choice(undoing if undoing and self._random.random() < 0.3 else known)

    async def _jump(self, what, session, call, target):
        before = self.link.committed_at
        try:
            move = await self._halting(session, call)
        except SessionStateError:
            return
        except StoreError:  # Perhaps only its last read failed.
            last = (await persist(session.checkpoints))[-1]
            if last.kind == "message" or (session.id, last.id) in self._undo or self.link.committed_at == before:
                return
            undo = last.id
        else:
            undo = move.undo
        at = self.link.committed_at
        self._logs.note(what, session.id, target.get("of") or target["before"].name, target.get("between", ""))
        self._logs.jumps[session.id].append(Jump(at, **target))
        self._undo[session.id, undo] = {"of": session.id, "between": (at - 1e-7, at - 1e-7)}

    async def _rewind(self, session):
        id, target = await self._checkpoint(session)
        await self._jump("rewinds", session, session.rewind(id), target)

    async def _merge(self, _):
        if self._forks:
            fork = self._random.choice(list(self._forks))
            session, start = self.sessions.session(self._forks[fork]), self._logs.now
            count = len(self._logs.jumps[session.id])
            await self._jump("merges", session, session.merge(fork, conversation=True), {"of": fork})
            for jump in self._logs.jumps[session.id][count:]:
                jump.between = start, jump.at

    async def _fork(self, session):
        if len(self._forks) >= 3 or "+" in session.id:
            return
        logs, at_checkpoint = self._logs, self._random.random() < 0.5
        checkpoint, target = await self._checkpoint(session) if at_checkpoint else (None, {"of": session.id})
        id, name, start = f"{session.id}.fork-{logs.name('f')}", logs.name("m"), logs.now
        self._may_repeat = 0.1
        try:
            await session.fork(checkpoint, id, f"{name}v0")
        except SessionStateError:
            return
        except StoreError:  # If it was ordered, then it is owed.
            self._may_repeat = False
            owed = any(effect.target == id for effect in await persist(session.outbox))
            if not (owed or (await persist(self.sessions.session(id).status)).forked_from):
                return
            logs.note("forks left to a worker", id)
            async with asyncio.timeout(PATIENCE):
                while not (await persist(self.sessions.session(id).status)).forked_from:
                    await asyncio.sleep(0.5)
        finally:
            self._may_repeat = False
        logs.note("forks", id, checkpoint)
        logs.jumps[id].append(Jump(start, **{"between": (start, logs.now), **target}))
        self._accept(Sent(name, id, "follow_up", None, (start, logs.now)))
        self._forks[id] = session.id
        self.ids.append(id)

    # Teams

    async def _meet_team(self, _):
        team = await self.sessions.session(self._root).team()
        self.ids += (
            [m.session for m in team.members if m.status.last_event and m.session not in self.ids] if team else []
        )

    async def _dissolve(self, _):
        with suppress(SessionStateError):
            await self.sessions.session(self._root).dissolve_team()
            self._logs.note("teams dissolved by a person", self._root)


class Answerer:
    """Answers every session's approvals and questions, late, and sometimes twice over and in two ways at once."""

    def __init__(self, random, logs):
        self.sessions = None
        self._random, self._logs = random, logs

    def trouble(self):
        return None

    async def act(self):
        seen = set()
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(0.4)
                for status in await persist(self.sessions.sessions):
                    for ask in (*status.approvals, *status.questions):
                        for _ in range(0 if ask.id in seen else self._random.choice([1, 1, 2])):
                            group.create_task(self._answer(self.sessions.session(status.id), ask))
                        seen.add(ask.id)

    async def _answer(self, session, ask):
        await asyncio.sleep(self._random.uniform(0, 0.3))
        approval = ask.tool == "deploy"
        answer = self._random.random() < 0.6 if approval else self._logs.name("a")
        try:
            await persist(session.approve if approval else session.reply, ask.id, answer)
        except (NotFoundError, SessionStateError):
            self._logs.note("answers that came too late", ask.call_id)
        else:
            self._logs.note("approvals and refusals" if approval else "questions answered", ask.call_id, answer)
            self._logs.answers[ask.call_id].append(answer)
