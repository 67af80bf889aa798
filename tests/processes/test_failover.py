"""Three real workers on Postgres, with senders that keep going through each fault."""

import itertools
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from midrun import Client, MidrunError, StoreError
from tests.processes.workers import TOKEN, connect, final_history, history_of, pids, worker
from tests.support import postgres
from tests.support.commands import eventually
from tests.support.scripted import outline, user_texts

SESSIONS = ("s", "other")


@contextmanager
def cluster(url, folder, lease="2", **env):
    """Three workers that start together, one of which is inside a tool of the session `s`. That one comes first."""
    with ExitStack() as stack:
        options = ["--lease", lease, "--max-pending", "1000"]
        workers = [stack.enter_context(worker(url, folder, *options, **env)) for _ in range(3)]
        clients = [stack.enter_context(connect(each)) for each in workers]
        clients[0].send("use tools")
        eventually(lambda: "fast result" in str(clients[1].history()) and pids(folder / "slow"))
        for each, client in zip(workers, clients, strict=True):
            each.client = client
        yield sorted(workers, key=lambda each: each.process.pid != pids(folder / "slow")[0])


@contextmanager
def senders(workers):
    """Four senders go round the workers, retrying with their key. Gives what each has had accepted."""
    done = threading.Event()
    accepted = {(session, name): [] for session in SESSIONS for name in "ab"}

    def send(session, name):
        with ExitStack() as stack:
            clients = [stack.enter_context(Client(w.url, token=TOKEN, session=session, timeout=1)) for w in workers]
            sent = accepted[session, name]
            for client in itertools.islice(itertools.cycle(clients), 3000):
                text = f"{name}{len(sent)}"
                try:
                    client.send(text, key=text, mode="steer", delivery_mode="all")
                except MidrunError:
                    time.sleep(0.05)
                    continue
                sent.append(text)
                if done.wait(0.05):
                    return
            raise AssertionError("the sender gave up")

    def more():
        target = {sender: len(sent) + 5 for sender, sent in accepted.items()}
        eventually(lambda: all(len(accepted[sender]) >= count for sender, count in target.items()))

    with ThreadPoolExecutor(4) as pool:
        running = [pool.submit(send, *sender) for sender in accepted]
        try:
            more()
            yield accepted
            more()
        finally:
            done.set()
        for each in running:
            each.result()


def check(survivor, accepted):
    """Each session's history, once every accepted message is in it once and in its sender's order."""
    histories = {}
    for session in SESSIONS:
        with connect(survivor, session) as client:
            histories[session] = final_history(client)
        said = " ".join(user_texts(histories[session]))
        for name in "ab":
            assert re.findall(rf"\b{name}\d+", said) == accepted[session, name]
    return outline(histories["s"])


def cut_short(survivor):
    """Wait until the tool that was running is on record as interrupted."""
    eventually(lambda: "interrupted: slow" in outline(history_of(survivor.client)))


def test_a_killed_owner_is_replaced(postgres_url, tmp_path):
    with cluster(postgres_url, tmp_path) as (owner, survivor, third):
        with senders([owner, survivor, third]) as accepted:
            owner.process.kill()
            cut_short(survivor)
        history = check(survivor, accepted)
    assert {"result: fast result", "interrupted: slow"} <= set(history) and len(pids(tmp_path / "slow")) == 1


def test_an_owner_frozen_past_its_lease_writes_nothing_when_it_wakes(postgres_url, tmp_path):
    with cluster(postgres_url, tmp_path) as (owner, survivor, third):
        with senders([owner, survivor, third]) as accepted:
            owner.process.send_signal(signal.SIGSTOP)
            cut_short(survivor)
            (tmp_path / "go").touch()  # Its tool finishes the moment it wakes, so it has something to write.
            owner.process.send_signal(signal.SIGCONT)
            owner.expect("left session s")
        history = check(owner, accepted)
    assert "interrupted: slow" in history and "result: slow result" not in history


def test_a_restart_of_postgres_gives_503s_and_loses_nothing(own_postgres, tmp_path):
    with cluster(own_postgres.url, tmp_path) as workers:
        with senders(workers) as accepted:
            own_postgres.stop()
            with pytest.raises(StoreError, match="cannot use Postgres") as refusal:
                workers[1].client.send("never accepted")
            (tmp_path / "go").touch()
            own_postgres.start()
        assert "never accepted" not in str(check(workers[2], accepted))
    assert postgres.PASSWORD not in str(refusal.value) + "".join(each.output for each in workers)


def test_with_every_notification_lost_polling_carries_messages_and_controls(postgres_url, tmp_path):
    with cluster(postgres_url, tmp_path, lease="30", DEAF="1") as workers:
        with senders(workers) as accepted:
            workers[1].client.send("enough", interrupt=True)
            cut_short(workers[1])
        assert "interrupted: slow" in check(workers[2], accepted)


def test_sigterm_hands_over_at_a_safe_point_without_waiting_for_the_lease(postgres_url, tmp_path):
    with cluster(postgres_url, tmp_path, lease="600") as (owner, survivor, third):
        with senders([survivor, third]) as accepted:
            owner.process.terminate()
            eventually(lambda: httpx2.get(f"{owner.url}/healthz?ready=true", trust_env=False).status_code == 503)
            (tmp_path / "go").touch()
            assert owner.wait() == 0
        history = check(survivor, accepted)
    assert "result: slow result" in history and f"pid {owner.process.pid} " not in str(history)
