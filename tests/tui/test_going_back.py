"""Rewinding, forking and merging in the terminal app."""

from contextlib import asynccontextmanager

import pytest

from midrun import create_deep_agent
from tests.support.scripted import Script, call
from tests.support.terminal import terminal


@pytest.fixture
def edited(tmp_path):
    """An app in which "first" wrote `one` to `t.file`, and "second" wrote `two`."""

    @asynccontextmanager
    async def edited(*steps):
        writes = [call("write_file", path="a.txt", content=f"{word}\n") for word in ("one", "two")]
        model = Script(writes[0], "wrote one", writes[1], "wrote two", *steps)
        async with terminal(create_deep_agent(model, workspace=tmp_path, allow_writes=True), tmp_path) as t:
            t.file, t.model = tmp_path / "a.txt", model
            for text, answer in (("first", "wrote one"), ("second", "wrote two")):
                await t.enter(text)
                await t.shows(answer, "○ idle")
            yield t

    return edited


async def test_escape_twice_previews_the_files_and_offers_the_message_again(edited):
    async with edited() as t:
        await t.paste("a draft")
        await t.press("escape", "escape")
        await t.shows("Go back to before", "modified  a.txt", "-two", "+one")
        await t.press("down")
        await t.shows("deleted   a.txt")
        await t.press("up", "enter")
        await t.shows("The conversation and the files")
        assert t.file.read_text() == "two\n"
        await t.press("enter")
        await t.shows("Went back to before “second”", "wrote one", "│ second", but_not="wrote two")
        assert t.file.read_text() == "one\n"
        await t.press("up")
        assert t.prompt.text == "a draft"
        await t.press("ctrl+u")
        await t.enter("/redo")
        await t.shows("wrote two", "before the rewind")
        assert t.file.read_text() == "two\n"


async def test_undo_asks_before_it_touches_a_file_that_the_user_changed(edited):
    async with edited() as t:
        t.file.write_text("mine\n")
        await t.enter("/undo")
        await t.shows("Conflicts:", "Keep my conflicting files")
        await t.press("enter")
        await t.shows("Went back", "│ second", but_not="wrote two")
        assert t.file.read_text() == "mine\n"


async def test_a_fork_runs_beside_is_compared_and_merged_and_the_merge_is_undone(edited):
    async with edited(call("write_file", path="a.txt", content="three\n"), "wrote three") as t:
        await t.enter("/diff")
        await t.shows("has no fork")
        await t.enter("/fork try three")
        await t.shows("◇ forks: fork-", " done", but_not="wrote three")
        await t.enter("/diff")
        await t.shows("wrote three", "+three")
        await t.enter("/forks")
        await t.shows("Forks", "+three")
        await t.press("enter")
        await t.shows("to fork-", "try three")
        assert t.file.read_text() == "two\n"
        await t.enter("/merge")
        await t.shows("Its files and its conversation", "+three")
        await t.press("enter")
        await t.shows("Merged fork-", "wrote three", but_not="to fork-")
        await t.shows(but_not="◇ forks")
        assert t.file.read_text() == "three\n"
        await t.enter("/undo")
        await t.shows("before the merge", but_not="wrote three")
        assert t.file.read_text() == "two\n"
