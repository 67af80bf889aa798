"""Runs the `midrun` command against a llama.cpp server that is already up, and steers it while it works.

python -m benchmarks.llama_server http://127.0.0.1:8080/v1 [--midrun PATH] [--task TEXT]

It exits with 0 if the model had a file read, and then the one that only the steer names.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TASK = "Read notes.txt."
"""SmolLM3-3B calls no tool for most other wordings."""
STEER = "Read pelican.txt too."
FEWER_TOOLS = "[tools]\nteams = false\nmonitors = false\nschedules = false\nforks = false\nquestions = false\n"
"""They double the prompt, which a CPU reads slowly, and no one is there to answer a question."""


def run(midrun: str, url: str, task: str, home: Path) -> dict[str, bool]:
    folder = home / "project"
    for path, text in {
        folder / "notes.txt": "The door code is 4711.\n",
        folder / "pelican.txt": "The safe's code is 9025.\n",
        home / "midrun/settings.toml": FEWER_TOOLS,
    }.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    command = [midrun, "run", task, "--model", "any", "--base-url", url, "--steer-stdin", "--json"]
    environment = os.environ | {"XDG_CONFIG_HOME": str(home), "XDG_STATE_HOME": str(home / "state")}
    events, steered = [], False
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdin and process.stdout
        for line in process.stdout:
            events.append(event := json.loads(line))
            if event["type"] != "text":
                print(line, end="", flush=True)
            if event["type"] == "waiting" and not steered:  # The first request is on its way.
                steered = True
                print(STEER, file=process.stdin, flush=True)
    results = str([event["output"] for event in events if event["type"] == "tool_ended"])
    return {
        "a tool ran": "4711" in results,
        "the steer was delivered": any(event.get("state") == "delivered" and STEER in str(event) for event in events),
        "the model obeyed it": "9025" in results,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--midrun", default=str(Path(sys.executable).with_name("midrun")))
    parser.add_argument("--task", default=TASK)
    parser.add_argument("--home", type=Path, help="A folder to keep, so that the server's cache serves the next run.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        found = run(arguments.midrun, arguments.url, arguments.task, arguments.home or Path(home))
    print(found)
    sys.exit(not all(found.values()))


if __name__ == "__main__":
    main()
