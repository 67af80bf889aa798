"""Reads a conversation as the provider logged it: a list of `user`, `assistant`, `call` and `result` items."""

import re
from dataclasses import dataclass, field

MEMBER = "ada"
TAG = re.compile(r"\b(?:m\d+v\d+|timer\d+|letter\d+|r\d+)\b")
"""What a message says. It is a sender's, with its version; a schedule's; a teammate's; or a member's last answer."""


def is_member(session):
    return session.startswith("lead") and not is_lead(session)


def is_lead(session):
    return bool(re.fullmatch(r"lead\d+", session))


def tags_in(items):
    return [tag for kind, text, *_ in items if kind == "user" for tag in TAG.findall(text)]


def number_in(text):
    """Of a message, or of the request that a response or a call answered."""
    return int(re.search(r"\d+", text)[0])


def was_interrupted(result):
    return "interrupted" in result


@dataclass
class Step:
    """What one request added, and the response that was kept. The last step has none."""

    tags: list = field(default_factory=list)
    response: int | None = None
    end: int = 0
    """How many items the request had."""


def steps_of(items):
    steps = [Step()]
    for index, item in enumerate(items):
        steps[-1].tags += tags_in([item])
        if item[0] == "assistant" or (item[0] == "call" and items[index - 1][0] != "call"):
            steps[-1].response, steps[-1].end = number_in(item[1]), index
            steps.append(Step())
    return steps
