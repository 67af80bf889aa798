"""Features plug in, and nothing below them knows of them."""

import graphlib
import re
import shutil
import subprocess
import sys

import grimp
import pytest

from tests.support.commands import ROOT, environment

COUNTER = """
from midrun.api.context import SessionContext
from midrun.api.declaration import Operation


@Operation("POST", "/count", scope="control")
async def count(session: SessionContext, by: int = 1) -> int:
    "Add to the session's counter, and give its value."
    return await session.transact(_add, by)


async def _add(tx, by):
    tx.keep("counter", total := (await tx.record("counter") or 0) + by)
    return total
"""
USE = """
import asyncio

from pydantic_ai import Agent

from midrun import Client, SessionPool, connect, create_app
from midrun.apps.server.serving import serving


async def main():
    pool = SessionPool(Agent("test"), store="sqlite:///s.db")
    async with serving(create_app(pool, token="secret"), "127.0.0.1", 0) as url, pool:
        async with connect(url, token="secret") as server:
            for session in (pool.session("s"), server.session("s")):
                answer = await session.wait_answer((await session.send("go")).id)
                print(answer.outcome, await session.count(by=2), hasattr(session, "fork"))
        print(await asyncio.to_thread(Client(url, token="secret", session="s").count))


asyncio.run(main())
"""


def test_no_import_is_circular_not_even_for_types_or_inside_a_function():
    graph = grimp.build_graph("midrun", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


@pytest.mark.slow
def test_sessions_work_with_every_feature_deleted_and_a_new_one_is_one_file(tmp_path):
    for name in ("src", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / "web/src/state").mkdir(parents=True)
    features = tmp_path / "src/midrun/features"
    for folder in filter(lambda path: path.is_dir(), list(features.iterdir())):
        shutil.rmtree(folder)
    exports = tmp_path / "src/midrun/__init__.py"
    exports.write_text(
        re.sub(r'.*: "(features|coder)\..*\n', "", exports.read_text())
    )  # The coding agent uses them all.
    (features / "counter").mkdir()
    (features / "counter/operations.py").write_text(COUNTER)

    def python(*args):
        options = {"cwd": tmp_path, "env": environment(PYTHONPATH=str(tmp_path / "src")), "text": True}
        return subprocess.run([sys.executable, *args], stdout=subprocess.PIPE, check=True, **options).stdout

    python("-m", "scripts.generate", "--no-docs")  # The docs list the commands, and some of those are features'.
    assert python("-c", USE).splitlines() == ["answered 2 False", "answered 4 False", "5"]
    assert '"POST /count"' in (tmp_path / "web/src/state/generated.ts").read_text()
