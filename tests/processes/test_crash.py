"""`kill -9` at each boundary, and a restart."""

import signal

import pytest

from tests.cli.warm import Running
from tests.processes.workers import connect, final_history, pids, worker
from tests.support.commands import eventually
from tests.support.scripted import outline, user_texts


@pytest.mark.parametrize("boundary", ["accepted", "tool running", "claimed", "answering", "saving", "saved"])
def test_every_message_is_there_once_and_in_order_with_finished_results(database_url, tmp_path, boundary):
    options = ["--lease", "1.5", "--concurrency", "0" if boundary == "accepted" else "1"]
    with worker(database_url, tmp_path, *options, start=Running, DIE_AT=boundary) as first, connect(first) as client:
        client.send("use tools")
        if boundary != "accepted":
            eventually(lambda: "fast result" in str(client.history()) and pids(tmp_path / "slow"))
        ids = [client.send(f"m{n}", mode="steer" if n < 7 else "follow_up")["id"] for n in range(10)]
        if boundary in ("accepted", "tool running"):
            first.process.kill()
            first.wait()
        (tmp_path / "go").touch()
        assert first.wait() == -signal.SIGKILL
    with worker(database_url, tmp_path, start=Running) as second, connect(second) as client:
        history = final_history(client)
        assert {client.get(id)["state"] for id in ids} == {"delivered"}
    assert [text.split()[-1] for text in user_texts(history)] == ["tools", *(f"m{n}" for n in range(10))]
    slow = "interrupted: slow" if boundary == "tool running" else "result: slow result"
    assert {"result: fast result", slow} <= set(outline(history))
    assert len(pids(tmp_path / "fast")) == len(pids(tmp_path / "slow")) == 1
