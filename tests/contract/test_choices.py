"""Choices and approvals that teach, through every form of the protocol."""

import pytest

from midrun import InvalidMessageError, create_deep_agent, events
from tests.support.scripted import Script, call, next_event


async def test_a_view_anywhere_sees_the_diff_teaches_a_rule_and_makes_choices(open_session, tmp_path):
    model = Script(*(call("write_file", path="notes", content=text) for text in ("one\n", "two\n")))
    session = await open_session(create_deep_agent(model, workspace=tmp_path))
    assert (await session.configure(thinking="LOW", budget=None)).thinking == "low"
    with pytest.raises(InvalidMessageError, match="mode"):
        await session.configure(mode="yes", plan=True)
    listener = session.events(after=0)
    await session.send("go")
    asked = await next_event(listener, events.ApprovalRequested)
    assert (asked.diff.splitlines()[-1], asked.rules) == ("+one", ["edit(notes)"])
    assert (await session.status()).approvals[0].diff == asked.diff
    with pytest.raises(InvalidMessageError, match="remember"):
        await session.approve(asked.id, False, remember="session")
    await session.approve(asked.id, remember="session")
    await next_event(listener, events.Configured, allow=["edit(notes)"])
    config = (await session.wait_idle()).config
    assert (config.thinking, config.plan, config.sandbox[:10]) == ("low", False, "no sandbox")
    assert (tmp_path / "notes").read_text() == "two\n"
