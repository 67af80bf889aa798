from contextlib import AsyncExitStack

import pytest

from midrun import SessionPool


@pytest.fixture(autouse=True)
def snapshots_home(tmp_path, monkeypatch):
    """Snapshots go in a folder of the test's own, and git has no identity."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("HOME", str(tmp_path / "nobody"))
    return tmp_path / "state/midrun/workspaces"


@pytest.fixture
def folder(tmp_path):
    made = tmp_path.resolve() / "it's my prôject"
    made.mkdir()
    return made


@pytest.fixture
async def open_pool():
    async with AsyncExitStack() as stack:
        yield lambda agent, store=None, **options: stack.enter_async_context(SessionPool(agent, store=store, **options))
