"""Checks the promises against the provider's request log and the stored history.

The queue's own account is only ever the claim under test, with one exception: its `held` events say which messages
later ones were allowed to pass.
"""

import re
from collections import Counter
from itertools import pairwise

from pydantic_ai.messages import ModelResponse, RetryPromptPart, ToolCallPart, ToolReturnPart, UserPromptPart

from midrun import events
from tests.campaign.episode import SECRET
from tests.campaign.provider import TOKEN
from tests.support.providers import Refused, check_pairing
from tests.support.scripted import outline, user_texts


async def broken_promises(episode):
    """A sentence for each breach, starting with the promise's name."""
    history = await episode.sender.history()
    receipts = {sent.token: await episode.sender.queue.get(sent.id) for sent in episode.sent}
    return [
        *_once(episode, history),
        *_in_order(episode, history, await _passable(episode)),
        *_true_receipts(episode, receipts),
        *_each_request(episode),
        *_approvals(episode),
    ]


def _said(messages):
    return TOKEN.findall(" ".join(user_texts(messages)))


def _once(episode, history):
    found = Counter(_said(history))
    wanted = Counter(sent.token for sent in episode.sent if not sent.taken_back)
    yield from (f"lost: {token} is not in the history" for token in wanted - found)
    yield from (f"once: {token} is in the history too often, or after its withdrawal" for token in found - wanted)


async def _passable(episode):
    """For each message's id, those that were held when it was accepted."""
    held, passable = set(), {}
    last = (await episode.sender.status()).last_event
    async for event in episode.sender.events(0):
        assert not isinstance(event, events.Gap)
        if isinstance(event, events.MessageChanged):
            (held.add if event.state == "held" else held.discard)(event.id)
            passable.setdefault(event.id, set(held))
        if event.seq == last:
            return passable
    raise AssertionError("the events ended early")


def _in_order(episode, history, passable):
    place = {token: index for index, token in enumerate(_said(history))}
    kept = [sent for sent in episode.sent if sent.token in place]
    for later in kept:
        for earlier in kept[: kept.index(later)]:
            overtaken = earlier.mode == later.mode and place[earlier.token] > place[later.token]
            if overtaken and earlier.id not in passable[later.id]:
                yield f"order: {later.token} overtook {earlier.token}"


def _true_receipts(episode, receipts):
    answered = {}
    for request in episode.provider.requests:
        for token in _said(request.messages) if request.completed_at else ():
            answered[token] = min(answered.get(token, request.completed_at), request.completed_at)
    for sent in episode.sent:
        receipt = receipts[sent.token]
        if receipt.state != ("withdrawn" if sent.taken_back else "delivered"):
            yield f"receipt: {sent.token} ended up {receipt.state}"
        elif not sent.taken_back and not (sent.token in answered and answered[sent.token] <= receipt.settled_at):
            yield f"receipt: {sent.token} was called delivered before any response had seen it"


def _each_request(episode):
    requests = episode.provider.requests
    for number, request in enumerate(requests):
        messages, lines = request.messages, outline(request.messages)
        text = "\n".join(lines)
        if any(count > 1 for count in Counter(_said(messages)).values()):
            yield f"once: request {number} repeats a message"
        if SECRET in text:
            yield f"metadata: it is in request {number}"
        try:
            check_pairing(list(_items(messages)))
        except Refused as refusal:
            yield f"safe point: request {number}: {refusal}"
        if responses := re.findall(r"^text: response (\d+)\.", text, re.MULTILINE):
            earlier = outline(requests[int(responses[-1])].messages)
            if lines[: len(earlier)] != earlier:
                yield f"append only: request {number} does not extend request {responses[-1]}"
        yield from _labels(episode, number, messages)


def _labels(episode, number, messages):
    last_response = max((i for i, message in enumerate(messages) if isinstance(message, ModelResponse)), default=-1)
    for text in user_texts(messages[last_response + 1 :]):
        for line in () if text.startswith("summary") else text.splitlines():
            for token in TOKEN.findall(line):
                sent = episode.sent[int(token[1:].partition("v")[0])]
                if (f"via {sent.source}]" in line) != bool(sent.source) or ("via" in line and not sent.source):
                    yield f"label: {token} reads as {line!r} in request {number}"
                same_run = last_response >= 0 and messages[last_response].run_id == messages[-1].run_id
                if sent.mode == "follow_up" and same_run:
                    yield f"safe point: follow-up {token} went into the middle of a run in request {number}"


def _items(messages):
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, ToolCallPart):
            yield "call", part.tool_call_id
        elif isinstance(part, ToolReturnPart | RetryPromptPart):
            yield "result", part.tool_call_id
        else:
            yield "user" if isinstance(part, UserPromptPart) else "assistant", "text"


def _approvals(episode):
    deployed = episode.provider.deployed
    yield from (f"approval: call {number} ran unapproved" for number in set(deployed) - episode.approved)
    yield from (f"approval: call {a} ran twice" for a, b in pairwise(sorted(deployed)) if a == b)
