import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from tests.http.conftest import serve  # noqa: F401
from tests.support.commands import ROOT
from tests.support.node import installed

EXAMPLE = ROOT / "examples/chat"


@pytest.fixture(scope="session")
def npm():
    """The example's own packages, and the other clients."""
    pinned = json.loads((EXAMPLE / "package.json").read_text())["dependencies"]
    others = ["ai6@npm:ai@6.0.343", "@ag-ui/client@1.0.5", "acpx@0.19.1"]
    return installed(*(f"{name}@{version}" for name, version in pinned.items()), *others)


@pytest.fixture(scope="session")
def js(npm):
    """Evaluates JavaScript beside the clients of `clients.mjs`. A client's warning about the protocol is an error."""
    command = ["node", Path(__file__).with_name("clients.mjs")]
    with subprocess.Popen(command, cwd=npm, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:

        async def js(code, *values):
            print(json.dumps(code.replace("$?", "%s") % tuple(map(json.dumps, values))), file=node.stdin, flush=True)
            result = json.loads(await asyncio.to_thread(node.stdout.readline))
            assert "error" not in result and not result["warnings"], result
            return result.get("value")

        yield js
        node.kill()
