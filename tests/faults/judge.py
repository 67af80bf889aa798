"""Holds the logs of the provider, the tools and the destination against what senders were told.

It reads no store, event or history of midrun's. A change that was refused after an unanswered try may or may not
have been made, so a session passes if either reading explains all that was seen.
"""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.faults.conversation import is_lead, is_member, number_in, steps_of, tags_in, was_interrupted

_SENDS, _CHANGES = ("steer", "follow_up"), ("edit", "move", "promote", "withdraw")
_REFUSALS = dict.fromkeys(_CHANGES, ("too_late",)) | dict.fromkeys(("fork", "retry"), ("session_state",))
_REFUSALS |= dict.fromkeys(("approve", "answer"), ("not_found", "session_state"))
_MAY_FAIL = "the turn was cut short 5 times"


class Breach(NamedTuple):
    kind: str
    session: str | None
    text: str


def breaches(logs):
    found = [Breach(each["kind"], each.get("session"), each["text"]) for each in logs["trouble"]]
    unfinished = {each.session for each in found if each.kind == "stuck"}
    entries = defaultdict(lambda: defaultdict(list))
    for kind in ("told", "requests", "tools", "replies"):
        for entry in logs[kind]:
            entries[entry["session"]][kind].append(entry)
    sessions = {id: _Session(id, logs["requests"], **its) for id, its in entries.items()}
    for session in list(sessions.values()):
        for told in session.told:
            if told["op"] == "fork" and (told["status"] == 200 or told["sent"]["id"] in sessions):
                fork = sessions.setdefault(id := told["sent"]["id"], _Session(id, logs["requests"]))
                fork.parent, fork.told = session, [told | {"op": "follow_up", "status": 202, "body": {}}, *fork.told]
        if is_member(session.id):
            lead = next(each for id, each in sessions.items() if is_lead(id) and _leads(id, session.id))
            lead.teammate, session.teammate = session, lead
    for id, session in sessions.items():
        if id not in unfinished:
            found += [Breach(kind, id, text) for kind, text in session.judge()]
    return found


def _leads(lead, member):
    return number_in(lead) == number_in(member)


@dataclass
class _Queue:
    """What the sender has been promised."""

    lanes: dict = field(default_factory=lambda: {lane: [] for lane in _SENDS})
    texts: dict = field(default_factory=dict)
    steer_since: dict = field(default_factory=dict)
    held: set = field(default_factory=set)

    def apply(self, told):
        op, number = told["op"], told["number"]
        lane = next((lane for lane in self.lanes.values() if number in lane), None)
        if op in _SENDS:
            self.lanes[op].append(number)
        elif op != "edit":
            lane.remove(number)
        if op in (*_SENDS, "edit"):
            self.texts[number] = told["sent"]["text"]
        elif op == "withdraw":
            del self.texts[number]
        elif op == "promote":
            self.lanes["steer"].append(number)
        else:
            lane.insert(len(lane) if told["before"] is None else lane.index(told["before"]), number)
            if told["before"] in self.held:  # It now stands ahead of all that passed that one.
                self.held.add(number)
        if op in ("steer", "promote"):
            self.steer_since[number] = told["at"]


class _Session:
    def __init__(self, id, all_requests, told=(), requests=(), tools=(), replies=()):
        self.id, self.told, self.requests, self.tools, self.replies = id, told, requests, tools, replies
        self.parent = self.teammate = None
        self._all_requests = all_requests
        last = {each["sent"]["text"] for each in told if each.get("last")}
        closing = [each for each in requests if last & set(tags_in(each["items"]))] or requests
        self.items = closing[-1]["items"] if closing else []
        """The conversation in the end."""
        self.results = {item[1]: item[2] for item in self.items if item[0] == "result"}
        self.calls = {call[0]: (call[1], each) for each in requests for call in each["calls"]}

    def judge(self):
        self._failures = [each["error"] for each in [*self.told, *self.replies] if each.get("error")]
        self._interrupts = [each for each in self.told if "interrupt" in (each["sent"] or ())]
        self._inherited = 0
        if self.parent:
            first = self.told[0]["sent"]["text"]
            self._inherited = next((n for n, item in enumerate(self.items) if first in tags_in([item])), 0)
        self._steps = steps_of(self.items[self._inherited :])
        self._heard = [tag for step in self._steps for tag in step.tags]
        yield from min((list(self._messages(queue)) for queue in self._readings()), key=len)
        for check in (self._receipts, self._for_good, self._tools, self._answers, self._others, self._webhooks):
            yield from check()

    # Messages

    def _readings(self):
        sent, done = set(), []
        for told in self.told:
            if told["op"] in _CHANGES or (told["op"] in _SENDS and told["number"] not in sent):
                sent.add(told["number"])
                done.append([told] if told["status"] < 300 else [None, told] if told["doubt"] else [None])
        held = {number_in(text) for told in self.told for text in told.get("held", ())}
        for reading in itertools.product(*done):
            queue = _Queue(held=set(held))
            for told in filter(None, reading):
                queue.apply(told)
            yield queue

    def _messages(self, queue):
        heard = [tag for tag in self._heard if tag.startswith("m")]
        times = Counter(map(number_in, heard))
        for number, text in queue.texts.items():
            if not times[number]:
                yield "lost", f"{text} was accepted, and is not in the conversation"
            elif times[number] > 1:
                yield "repeated", f"{text} is in the conversation {times[number]} times"
        for tag in heard:
            if tag != queue.texts.get(number_in(tag)):
                yield "misreported", f"{tag} is in the conversation, and was withdrawn, edited or never sent here"
        place = {number_in(tag): index for index, tag in enumerate(heard)}
        for lane in queue.lanes.values():
            ahead = None
            for number in filter(place.__contains__, lane):
                if ahead is not None and place[number] < place[ahead]:
                    yield "out of order", f"m{number} went in before m{ahead}"
                elif number not in queue.held:  # Later messages pass a held one.
                    ahead = number
        yield from self._safe_points(queue)
        yield from self._replies(queue)

    def _safe_points(self, queue):
        where = {number_in(tag): index for index, step in enumerate(self._steps) for tag in step.tags if tag[0] == "m"}
        steers = [number for number in queue.lanes["steer"] if number in where and number not in queue.held]
        for index, (before, step) in enumerate(itertools.pairwise(self._steps), 1):
            response = self._all_requests[before.response]
            follow_ups = [tag for tag in step.tags if self._is_follow_up(tag, queue)]
            if follow_ups and response["calls"] and not self._failures:
                yield "out of order", f"the follow-up {follow_ups[0]} went in before the agent would have stopped"
            waiting = [n for n in steers if where[n] >= index and queue.steer_since[n] < response["answered"]]
            if waiting and (follow_ups or not step.tags):
                yield "out of order", f"the steer m{waiting[0]} was passed over after response {before.response}"

    def _is_follow_up(self, tag, queue):
        return tag.startswith("timer") or (tag[0] == "m" and number_in(tag) in queue.lanes["follow_up"])

    def _receipts(self):
        ids = {}
        for told in self.told:
            if told["status"] >= 300 and told["body"]["code"] not in _REFUSALS.get(told["op"], ()):
                yield "misreported", f"{told['op']} was refused: {told['body']}"
            elif told["op"] in _SENDS and ids.setdefault(told["number"], id := told["body"].get("id")) != id:
                yield "repeated", f"the key of m{told['number']} gave two messages"
        for error in {error for error in self._failures if not error.startswith(_MAY_FAIL)}:
            yield "failed", error

    def _for_good(self):
        """Each request extends the last that was answered, and nothing but an unanswered message is taken back."""
        if self.parent:
            kept = [item for item in self.items[: self._inherited] if item[0] != "user" or tags_in([item])]
            theirs = [item for item in self.parent.items if item[0] != "user" or tags_in([item])]
            if kept != theirs[: len(kept)]:
                yield "rewritten", f"it does not start with the conversation of {self.parent.id}"
        for step in self._steps[:-1]:
            request = self._all_requests[step.response]
            if request["items"] != self.items[: self._inherited + step.end]:
                yield "rewritten", f"request {step.response} was answered, and the conversation does not start with it"
            if request["fault"] and not self._interrupted_since(request["at"]):
                yield "misreported", f"response {step.response} was cut short, and kept"
        for request in self.requests:
            settled = max((n + 1 for n, item in enumerate(request["items"]) if item[0] != "user"), default=0)
            if request["items"][:settled] != self.items[:settled]:
                yield "rewritten", f"request {request['number']} had responses or results that were dropped later"

    def _interrupted_since(self, time):
        """Whether an interrupt was still to be delivered then."""
        kept = [self._all_requests[step.response] for step in self._steps[:-1]]
        earlier = {number_in(tag) for each in kept if each["at"] <= time for tag in tags_in(each["items"])}
        return any(told["number"] not in earlier for told in self._interrupts)

    # Tools

    def _tools(self):
        runs = Counter(each["call"] for each in self.tools)
        approved = {t["call"] for t in self.told if t["op"] == "approve" and t["sent"]["approved"] and _may_count(t)}
        for call, times in runs.items():
            name, request = self.calls[call]
            if times > 1:
                yield "repeated", f"the call {call} ran {times} times"
            if request["fault"]:
                yield "misreported", f"the call {call} ran, though its response was cut short"
            if name == "deploy" and call not in approved:
                yield "misreported", f"the call {call} ran without approval"
            if call not in self.results:
                yield "lost", f"the call {call} ran, and the model was never told of it"
        for call, result in self.results.items():
            if call in self.calls and result.startswith("ran ") and not (runs[call] and result == f"ran {call}"):
                yield "misreported", f"the call {call} has the result {result!r}, which it never gave"

    def _answers(self):
        by_call = defaultdict(list)
        for told in self.told:
            if told["op"] in ("approve", "answer") and not told["format 1"]:  # The upgrade ends its approvals.
                by_call[told["call"]].append(told)
        for call, answers in by_call.items():
            accepted = [told for told in answers if told["status"] == 200]
            result = self.results.get(call, "")
            followed = any(_follows(told["sent"], result) for told in accepted or filter(_may_count, answers))
            if len(accepted) > 1:
                yield "misreported", f"two different answers to {call} were accepted"
            elif not (followed or (was_interrupted(result) and self._interrupted_since(self.calls[call][1]["at"]))):
                yield "lost", f"the answer to {call} was not acted on: its result is {result!r}"

    # The outbox

    def _others(self):
        """Messages from schedules and teammates arrive exactly once, and a teammate's in order."""
        owed = [told["sent"]["text"] for told in self.told if told["op"] == "schedule"]
        possible = set()
        if mate := self.teammate:
            letters = [f"letter{number_in(call)}" for call, result in mate.results.items() if result.startswith("Sent")]
            heard = [tag for tag in self._heard if tag in letters]
            if heard != sorted(heard, key=number_in):
                yield "out of order", f"its teammate's messages came as {heard}"
            owed += letters
            if is_lead(self.id):  # From outside, only the member's last answer is known to have ended a turn.
                possible = {f"r{each['number']}" for each in mate.requests if not each["calls"]}
                last = {f"r{each['number']}" for each in mate.requests if each["items"] == mate.items}
                if not last & set(self._heard):
                    yield "lost", "it was not told of the end of its member's last turn"
        times = Counter(tag for tag in self._heard if tag[0] != "m")
        for tag in owed:
            if not times[tag]:
                yield "lost", f"{tag} was owed, and is not in the conversation"
        for tag in times:
            if times[tag] > 1:
                yield "repeated", f"{tag} is in the conversation {times[tag]} times"
            if tag not in owed and tag not in possible:
                yield "misreported", f"{tag} is in the conversation, though its sender has no record of it"
        for told in self.told:
            if told["op"] == "schedule":
                first = next((each for each in self.requests if told["sent"]["text"] in tags_in(each["items"])), None)
                if first and first["at"] < told["asked"] + told["sent"]["after"]:
                    yield "out of order", f"{told['sent']['text']} came early"

    def _distinct_replies(self):
        return list({each["id"]: each for each in self.replies}.values())

    def _webhooks(self):
        bodies = {}
        for each in self.replies:
            # One that is sent again after an upgrade has the new release's field, with nothing in it.
            body = {"answer": None} | {name: value for name, value in each.items() if name not in ("at", "worker")}
            if bodies.setdefault(each["id"], body) != body:
                yield "misreported", f"two webhooks have the id {each['id']}"
        turns = [each["turn"] for each in self._distinct_replies() if each["outcome"] == "answered"]
        if turns != sorted(turns):
            yield "out of order", f"the replies came in the order of turns {turns}"
        notices = Counter(each["ask"]["call_id"] for each in bodies.values() if each["ask"] and not each["reply_to"])
        for call in {told["call"] for told in self.told if "call" in told and not told["format 1"]} | set(notices):
            if notices[call] != 1:
                yield "repeated" if notices[call] else "lost", f"{notices[call]} webhooks say that {call} waits"

    def _replies(self, queue):
        replies = defaultdict(list)
        for reply in self._distinct_replies():
            for message in reply["messages"] if reply["type"] == "reply" else ():
                replies[number_in(message["key"])].append(reply)
        for number in {told["number"] for told in self.told if told["op"] in _SENDS and "reply_to" in told["sent"]}:
            final = [reply for reply in replies[number] if reply["outcome"] != "failed"]
            if not replies[number]:
                yield "lost", f"m{number} had no reply"
            elif len(final) > len({reply.get("answer") for reply in final}):  # A steered turn has several answers.
                yield "repeated", f"m{number} had {len(final)} replies"
            for reply in final:
                if reply["outcome"] != ("answered" if number in queue.texts else "withdrawn"):
                    yield "misreported", f"the reply to m{number} says {reply['outcome']}"
                elif number in queue.texts and not self._answers_it(reply["output"], number, queue):
                    yield "misreported", f"the reply to m{number} is {reply['output']!r}, which is not its turn's"

    def _answers_it(self, output, number, queue):
        """Whether that is a whole answer, which was kept, to the turn that took the message."""
        request = self._all_requests[number_in(output)]
        steps = steps_of(request["items"][self._inherited :])
        since = itertools.dropwhile(lambda step: queue.texts[number] not in step.tags, steps)
        taken, *later = list(since) or [None]
        kept = request["items"] == self.items or any(step.response == request["number"] for step in self._steps)
        another_turn = any(self._is_follow_up(tag, queue) for step in later for tag in step.tags)
        return taken and kept and not another_turn and not request["fault"] and output.endswith("is the answer.")


def _may_count(told):
    return told["status"] == 200 or told["doubt"]


def _follows(answer, result):
    if "value" in answer:
        return result == answer["value"]
    if answer["approved"]:  # A crash just as it starts reports it as interrupted.
        return result.startswith("ran ") or was_interrupted(result)
    return "refused" in result
