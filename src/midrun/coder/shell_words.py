"""Splits a shell command into the programs that it runs, or says that this cannot be known from its text."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass

MAX_CHARS = 65_536

_QUOTED = r"""'[^']*+'|"(?:[^"\\$`]|\\[^\n$`])*+"|\\[^\n]"""
_BARE = r"""[^\x00-\x20;&|<>(){}$`'"\\]"""
_TOKEN = re.compile(
    r"(?P<harmless>[ \t]++|[012]?>(?:&[012]|>?[ \t]*+/dev/null)(?=[ \t\n;&|]|\Z))"
    r"|(?P<separator>&&|\|\||[;|\n])"
    rf"|(?P<word>(?!#)(?:{_QUOTED}|{_BARE})++)"
)


@dataclass(frozen=True)
class Program:
    words: tuple[str, ...]
    """Its name and arguments, without their quotes."""
    expands: bool
    """Whether the shell may put other words in place of some, for a wildcard or a `~`."""


def programs(command: str) -> list[Program] | None:
    """Each program that `command` runs, whether joined by `;`, `&&`, `||`, a pipe or a line break.

    It is `None` for all but this plain grammar: substitution, variables, subshells, braces, comments, `&`, and any
    redirection other than between streams or to /dev/null.
    """
    if len(command) > MAX_CHARS or re.search("[\0\ud800-\udfff]", command):
        return None
    found: list[list[str]] = [[]]
    at = 0
    while at < len(command):
        if not (token := _TOKEN.match(command, at)):
            return None
        if token["separator"]:
            found.append([])
        elif token["word"]:
            found[-1].append(token["word"])
        at = token.end()
    return [_program(words) for words in found if words] or None


def _program(typed: list[str]) -> Program:
    unquoted = (re.sub(_QUOTED, "_", word) for word in typed)
    return Program(tuple(shlex.split(" ".join(typed))), any(re.search(r"[*?\[]|(^|[=:])~", word) for word in unquoted))
