from contextlib import contextmanager

from pydantic_ai.messages import ModelMessagesTypeAdapter

from midrun import Client
from tests.support.commands import Running, eventually

TOKEN = "t0ken"


@contextmanager
def worker(store, cwd, *options, start=Running, **env):
    """A starting `midrun serve`. Call `connect` on it to wait until it serves."""
    arguments = ["--agent", "tests.processes.agents:agent", "--store", store, "--port", "0", *options]
    with start("serve", *arguments, cwd=cwd, MIDRUN_TOKEN=TOKEN, **env) as running:
        yield running


def connect(running, session="s"):
    if not hasattr(running, "url"):
        running.url = running.served_url()
    return Client(running.url, token=TOKEN, session=session)


def final_history(client):
    eventually(lambda: client.status()["state"] == "idle")
    return history_of(client)


def history_of(client):
    return ModelMessagesTypeAdapter.validate_python(client.history())


def pids(path):
    """The processes that have run the tool of that name."""
    return list(map(int, path.read_text().split())) if path.exists() else []
