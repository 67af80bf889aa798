"""Going back and branching is the same through every form of the protocol."""

import pytest

from midrun import ConflictError, NotFoundError
from tests.branches.agents import do, tell, worker
from tests.branches.folders import put, texts
from tests.support.scripted import user_texts


async def test_rewind_fork_and_merge(open_session, tmp_path):
    put(folder := tmp_path / "project", {"a": "0\n"})
    session = await open_session(worker(folder))
    await tell(session, first := do("echo 1 > a"))
    [checkpoint] = await session.checkpoints()
    assert (checkpoint.text, checkpoint.files) == (first, True)

    fork = await session.fork(checkpoint, send=(second := do("echo 2 > a")), metadata={"source": "ci"})
    await fork.wait_idle()
    [seen] = await session.forks()
    assert (seen.id, seen.answer, seen.status.forked_from) == (fork.id, "did 1", session.id)
    assert seen.changes[0].patch.endswith("-0\n+2\n")
    assert [(each.text, each.source) for each in await fork.checkpoints()] == [(second, "ci")]

    assert (await session.merge(fork.id, preview=True)).conflicts[0].path == "a"
    with pytest.raises(ConflictError, match="moved on"):
        await session.merge(fork.id)
    move = await session.merge(fork.id, conversation=True, on_conflict="overwrite")
    assert texts(folder) == {"a": "2\n"}
    await session.rewind(move.undo)
    assert (texts(folder), user_texts(await session.history())) == ({"a": "1\n"}, [first])
    assert (await session.rewind(1)).text == first
    with pytest.raises(NotFoundError):
        await session.rewind("9")
