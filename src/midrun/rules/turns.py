"""How a session's turns begin and end, as rules over the same transaction as its queue."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any

from midrun.model import events
from midrun.model.codec import dumps
from midrun.model.errors import NotFoundError, SessionStateError
from midrun.model.header import Header
from midrun.model.message import PRIORITIES, Outcome, QueuedMessage, queued_source
from midrun.rules import messages as rules
from midrun.store.base import Transaction

MAX_TAKEOVERS = 5
"""A turn that has outlived this many processes is probably what kills them."""
SUBAGENT_ENDED = "the subagent ended before it read the message"


@dataclass
class Begun:
    header: Header
    opening: list[rules.Batch]
    """Empty if an unfinished turn goes on from its history."""


async def take_up(tx: Transaction, token: str) -> Begun | bool:
    """Become the reader of a session that has work. Where it can, this begins the turn too, which saves a commit."""
    has_claims = any(tx.header.counts["claimed"].values())  # Their release would not be visible to `begin`.
    if not (tx.header.has_work and await rules.acquire(tx, token)):
        return False
    return has_claims or await begin(tx, False)


async def begin(tx: Transaction, leave_when_idle: bool) -> Begun | bool:
    """Begin or take up a turn. Otherwise say whether to ask again, because an old turn had to be closed first.

    Finding nothing to do and giving up the lease are one transaction, so no message can slip in between.
    """
    header = tx.header
    if not header.has_work:
        if leave_when_idle:
            tx.update(owner=None)
        return False
    opening = header.opening if header.opening and header.counts["queued"][header.opening] else None
    if header.running:
        if header.ending or header.paused or (header.opening and not opening):
            await end(tx, header.ending or "stopped")
            return True
        if header.takeovers >= MAX_TAKEOVERS:
            await end(tx, "failed", error=f"the turn was cut short {header.takeovers} times by a crash or a lost store")
            return True
        emit(tx, events.TurnStarted(turn=header.turn, resumed=True))
        for approval_id in header.approvals:
            record(tx, events.ApprovalResolved(id=approval_id, approved=None))
        await _dismiss_subagents(tx)
        batches = await rules.claim(tx, opening) if opening else []
    else:
        tx.update(turn=header.turn + 1, running=True, error=None, takeovers=0)
        emit(tx, events.TurnStarted(turn=header.turn))
        batches = await rules.claim_opening(tx, opening)
        tx.update(opening=batches[0][0].priority)
    return Begun(header.copy(), batches)


async def end(tx: Transaction, outcome: Outcome, output: Any = None, error: str | None = None) -> None:
    """End the turn. After a failure all that waits is held: "then commit" must not follow a failed task."""
    if tx.header.ending and outcome != "answered":
        outcome, error = tx.header.ending, None
    if outcome == "failed":
        _hold(tx, await rules.select(tx, ["claimed", "queued"], PRIORITIES), error)
    else:
        rules.mark(tx, await rules.select(tx, ["claimed"], PRIORITIES), "queued")
    await _close(tx, outcome, output, error)


async def halt(tx: Transaction, outcome: Outcome) -> tuple[int, list[QueuedMessage]]:
    """Cancel or stop, from any process. Returns the turn, and the messages withdrawn or held."""
    header = tx.header
    waiting = await rules.select(tx, ["claimed", "queued"], PRIORITIES)
    if outcome == "stopped":
        affected = _hold(tx, waiting, None)
    else:
        local = sorted((m for m in waiting if queued_source(m) is None), key=lambda m: m.position)
        rules.mark(tx, [m for m in waiting if queued_source(m) and m.state == "claimed"], "queued")
        affected = rules.mark_withdrawn(tx, local)
    if header.running and tx.leased() and not header.paused:
        tx.update(ending=outcome)
    elif header.running:
        await _close(tx, outcome, None, None)
    return header.turn, affected


async def pause(tx: Transaction) -> None:
    """Make whatever an earlier process left unfinished wait for `resume()`."""
    await rules.hold(tx)
    if tx.header.running:
        tx.update(paused=True, waiting=None, approvals={}, subagents={})


async def answer_approval(tx: Transaction, approval_id: str, approved: bool, reason: str | None) -> None:
    approvals = tx.header.approvals
    if approval_id not in approvals or not tx.header.in_turn:
        raise NotFoundError(f"no approval with the id {approval_id!r} is waiting")
    if approvals[approval_id].get("approved", approved) != approved:
        raise SessionStateError(f"approval {approval_id} has been answered the other way already")
    tx.update(approvals=approvals | {approval_id: approvals[approval_id] | {"approved": approved, "reason": reason}})


async def outcome_of(tx: Transaction, message_id: str) -> tuple[QueuedMessage, events.TurnEnded | None, Header]:
    """The message, the end of the turn that delivered it if that has come, and the header."""
    message = await rules.get(tx, message_id)
    for turn, body in await tx.read("turns", message.turn - 1, 1) if message.turn else ():
        if turn == message.turn and isinstance(ended := events.Event.from_json(json.loads(body)), events.TurnEnded):
            return message, ended, tx.header.copy()
    return message, None, tx.header.copy()


def record(tx: Transaction, event: events.Event) -> None:
    """Emit `event`, and keep what a newcomer would need of it in the header."""
    header = tx.header
    fields = {name: value for name, value in vars(event).items() if name != "seq"}
    match event:
        case events.Waiting():
            header.waiting = fields
        case events.Usage():
            header.usage = fields
        case events.ApprovalRequested():
            header.approvals = header.approvals | {event.id: fields}
        case events.ApprovalResolved():
            header.approvals = _without(header.approvals, event.id)
        case events.SubagentChanged():
            others = _without(header.subagents, event.id)
            header.subagents = others | {event.id: fields} if event.running else others
    emit(tx, event)


def emit(tx: Transaction, event: events.Event) -> None:
    tx.emit(dumps(event.to_json()))


def _hold(tx: Transaction, waiting: list[QueuedMessage], error: str | None) -> list[QueuedMessage]:
    return [
        rules.mark(tx, [message], "held", error=error if message.state == "claimed" else message.error)[0]
        for message in waiting
    ]


async def _close(tx: Transaction, outcome: Outcome, output: Any, error: str | None) -> None:
    header = tx.header
    await _dismiss_subagents(tx)
    for approval_id in header.approvals:
        record(tx, events.ApprovalResolved(id=approval_id, approved=None))
    tx.update(running=False, paused=False, ending=None, waiting=None, error=error)
    ended = events.TurnEnded(turn=header.turn, outcome=outcome, output=output, error=error)
    tx.write("turns", header.turn - 1, [dumps(ended.to_json())])
    emit(tx, ended)
    if not header.has_queued:
        emit(tx, events.Idle(held=sum(header.counts["held"].values())))


async def _dismiss_subagents(tx: Transaction) -> None:
    unread = await rules.select(tx, ["claimed", "queued", "held"], ["subagent"])
    rules.mark_withdrawn(tx, unread, error=SUBAGENT_ENDED)
    for subagent in tx.header.subagents.values():
        record(tx, replace(events.SubagentChanged(**subagent), running=False))


def _without(mapping: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name != key}
