"""The state machine. Every change to a message's state is made here, whatever the store.

         hold / resume
held  <---------------->  queued  ---->  claimed  ---->  delivered
  \\                       /   ^             |
   `---> withdrawn <-----'    `-------------'
                          error, cancel, crash
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from midrun.model.errors import (
    InvalidMessageError,
    MessageStateError,
    NotFoundError,
    QueueFullError,
    SessionStateError,
)
from midrun.model.labels import split_content
from midrun.model.message import LANES, PENDING, Lane, Priority, QueuedMessage, State, evolve, lane_of
from midrun.model.text import one_line
from midrun.store.base import KEEP_SETTLED, Transaction

Batch = list[QueuedMessage]


# What senders do


async def send(tx: Transaction, draft: QueuedMessage, cap: int | None, expect_turn: int | None = None) -> QueuedMessage:
    header = tx.header
    if draft.key is not None and (first := await tx.find(draft.key)):
        return first
    if expect_turn is not None and not (header.in_turn and header.turn == expect_turn):
        raise SessionStateError(f"turn {expect_turn} is not the running turn")
    if draft.subagent and not (header.in_turn and draft.subagent in header.subagents):
        raise NotFoundError(f"no running subagent has the id {draft.subagent!r}")
    if cap is not None:
        _check_room(tx, lane_of(draft), cap)
    if not header.position:
        text, attachments = split_content(draft.content)
        header.title = one_line(text or ", ".join(attachments))
    header.position += 1
    fields = vars(draft)  # No one else has the draft yet, so it is finished in place.
    fields["position"] = header.position
    if header.has_queued or header.in_turn:
        fields["delivery"] = "steered" if draft.priority == "steering" else "queued"
    else:
        fields["delivery"] = "started"
        header.opening = draft.priority
    return tx.put(None, draft)


async def get(tx: Transaction, message_id: str) -> QueuedMessage:
    # No id has other characters, and some of those cannot be sent to a database.
    message = await tx.get(message_id) if message_id.isascii() and message_id.isalnum() else None
    if message is None:
        raise NotFoundError(f"no message has the id {message_id!r} (the last {KEEP_SETTLED:,} settled ones are kept)")
    return message


async def select(tx: Transaction, states: Sequence[State], lanes: Sequence[Lane] = LANES) -> list[QueuedMessage]:
    """Every message in those states, lane by lane, in the order they go in."""
    found: list[QueuedMessage] = []
    for lane in lanes:
        lane_messages = [m for state in states if tx.header.counts[state][lane] for m in await tx.select(state, lane)]
        found += sorted(lane_messages, key=lambda m: m.position)
    return found


async def change(tx: Transaction, message_id: str, changes: dict[str, Any], cap: int | None) -> QueuedMessage:
    """Change any of `content`, `metadata`, `priority` and `before` at once, or none of them."""
    old = await _changeable(tx, message_id)
    new = evolve(old, **{name: changes[name] for name in ("content", "metadata", "speaker") if name in changes})
    if "content" in changes:
        new = evolve(new, attempts=0)
    priority: Priority = changes.get("priority", old.priority)
    if old.subagent and (priority != old.priority or not isinstance(new.content, str)):
        raise InvalidMessageError("a message to a subagent must stay a steer, with text only")
    if priority != old.priority:
        if cap is not None:
            _check_room(tx, priority, cap)
        new = evolve(new, priority=priority, interrupt=False, position=tx.header.position + 1)
    if "before" in changes and changes["before"] != old.id:
        new = await _make_way(tx, new, changes["before"])
    if priority != old.priority:
        tx.header.position += 1
    return tx.put(old, new)


async def _make_way(tx: Transaction, message: QueuedMessage, before: str | None) -> QueuedMessage:
    """Deal the lane's positions out again with `message` ahead of `before`, and return it in its new place."""
    lane = lane_of(message)
    order = [m for m in await select(tx, PENDING, [lane]) if m.id != message.id]
    index = len(order)
    if before is not None:
        if lane_of(await _changeable(tx, before)) != lane:
            raise InvalidMessageError("a message moves only among those of its own priority; change its priority first")
        index = next((i for i, m in enumerate(order) if m.id == before), index)
    order.insert(index, message)
    positions = sorted(m.position for m in order)
    for other, position in zip(order, positions, strict=True):
        if other is not message and other.position != position:
            tx.put(other, evolve(other, position=position))
    return evolve(message, position=positions[index])


async def withdraw(tx: Transaction, message_id: str) -> QueuedMessage:
    return mark_withdrawn(tx, [await _changeable(tx, message_id)])[0]


async def discard(tx: Transaction, ids: frozenset[str]) -> list[QueuedMessage]:
    """Withdraw those of `ids` that are still waiting follow-ups."""
    return mark_withdrawn(tx, [m for m in await select(tx, PENDING, ["follow_up"]) if m.id in ids])


async def hold(tx: Transaction) -> list[QueuedMessage]:
    return mark(tx, await select(tx, ["queued"]), "held")


async def resume(tx: Transaction) -> list[QueuedMessage]:
    held = await select(tx, ["held"])
    if tx.header.paused:
        tx.update(paused=False)
    return mark(tx, held, "queued")


async def drain(tx: Transaction, priority: Priority) -> Batch:
    batches = await next_batches(tx, priority, through_interrupts=False)
    return mark_delivered(tx, batches[0]) if batches else []


async def _changeable(tx: Transaction, message_id: str) -> QueuedMessage:
    message = await get(tx, message_id)
    if message.state not in PENDING:
        raise MessageStateError(f"too late to change message {message_id}: it is {message.state}")
    return message


def _check_room(tx: Transaction, lane: Lane, cap: int) -> None:
    if tx.header.pending(lane) >= cap:
        raise QueueFullError(f"the {lane} queue is full ({cap} pending): wait for the agent, or withdraw a message")


# What the reader does


async def acquire(tx: Transaction, token: str) -> bool:
    """Become the only reader, unless there is one. What a dead reader had claimed goes back."""
    header = tx.header
    if header.owner is not None and tx.leased():
        return False
    await release(tx, "its reader stopped before the model answered")
    tx.update(owner=token, takeovers=header.takeovers + (header.owner is not None and header.running))
    return True


async def next_batches(tx: Transaction, lane: Lane, *, through_interrupts: bool = True) -> list[Batch]:
    """The lane's next batch, and every further one up to the last steer that interrupts."""
    waiting = tx.header.counts["queued"][lane]
    interrupts = tx.header.interrupts if through_interrupts and lane == "steering" else 0
    batches: list[Batch] = []
    seen = 0
    while seen < waiting:
        fresh = (await tx.select("queued", lane, seen * 4 + 1))[seen:]
        for message in fresh:
            if batches and message.delivery_mode == "all" == batches[-1][0].delivery_mode:
                batches[-1].append(message)
            elif not batches or interrupts:
                batches.append([message])
            else:
                return batches
            interrupts -= bool(interrupts and message.interrupt)
        if not fresh or (not interrupts and batches[-1][0].delivery_mode != "all"):
            break
        seen += len(fresh)
    return batches


def mark_claimed(tx: Transaction, batches: Iterable[Batch]) -> list[Batch]:
    now = datetime.now(UTC)
    return [
        [tx.put(m, evolve(m, state="claimed", claimed_at=now, attempts=m.attempts + 1)) for m in b] for b in batches
    ]


async def claim(tx: Transaction, lane: Lane) -> list[Batch]:
    return mark_claimed(tx, await next_batches(tx, lane))


async def claim_opening(tx: Transaction, priority: Priority | None = None) -> list[Batch]:
    """Claim what starts a turn: unless `priority` says otherwise, follow-ups go only when no steer waits."""
    return await claim(tx, priority or ("steering" if tx.header.counts["queued"]["steering"] else "follow_up"))


async def deliver(tx: Transaction, ids: Collection[str], where: dict[str, Any]) -> list[QueuedMessage]:
    """Mark those of `ids` that are still claimed as delivered, noting `where` on them."""
    return mark_delivered(tx, [m for m in await select(tx, ["claimed"]) if m.id in ids], **where)


async def release(tx: Transaction, error: str) -> list[QueuedMessage]:
    """Put every claimed message back where it was."""
    return mark(tx, await select(tx, ["claimed"]), "queued", error=error)


def mark(tx: Transaction, messages: Iterable[QueuedMessage], state: State, **fields: Any) -> list[QueuedMessage]:
    return [tx.put(message, evolve(message, state=state, **fields)) for message in messages]


def mark_delivered(tx: Transaction, messages: Iterable[QueuedMessage], **where: Any) -> list[QueuedMessage]:
    return mark(tx, messages, "delivered", settled_at=datetime.now(UTC), **where)


def mark_withdrawn(tx: Transaction, messages: Iterable[QueuedMessage], **why: Any) -> list[QueuedMessage]:
    return mark(tx, messages, "withdrawn", settled_at=datetime.now(UTC), **why)
