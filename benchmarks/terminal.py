"""The terminal app, in a pseudo-terminal of 80x24."""

from __future__ import annotations

import os
import pty
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial

import psutil

from benchmarks import agents
from benchmarks.measure import MIDRUN, ROOT, Result, compare, environment, peer_python, released_source
from midrun import MessageQueue
from midrun.kernel.queue.message_queue import lease_of
from midrun.kernel.rules import history
from midrun.kernel.store.transaction import Transaction
from midrun.runtime.transcript import encode

MODEL = "anthropic:claude-sonnet-5-5"
_LIBRARIES = """
import gc, os
gc.disable()
import pydantic_ai.models.anthropic, pydantic_ai_harness.coder, textual.app
os._exit(0)
"""
_NO_NETWORK = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], "http://127.0.0.1:1")


class _App:
    def __init__(self, keyboard: int, process: subprocess.Popen[bytes]) -> None:
        self._keyboard, self.process = keyboard, psutil.Process(process.pid)
        self._drawn = bytearray()

    def read(self, seconds: float) -> bytes:
        new = os.read(self._keyboard, 1 << 16) if select.select([self._keyboard], [], [], seconds)[0] else b""
        self._drawn += new
        return new

    def wait_for(self, text: str) -> None:
        deadline = time.monotonic() + 120
        while text.encode() not in self._drawn:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the app never showed {text}")
            self.read(0.1)

    def echo(self, key: str, repeat: float) -> None:
        """Type `key`, again after each `repeat` seconds, until the app has drawn it."""
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            os.write(self._keyboard, key.encode())
            again = time.monotonic() + repeat
            while (left := again - time.monotonic()) > 0:
                if key.encode() in self.read(left):
                    return
        raise TimeoutError("the app never showed what was typed")

    def clear(self) -> None:
        os.write(self._keyboard, b"\x15")
        self.drain(0.3)

    def enter(self, line: str) -> None:
        os.write(self._keyboard, f"\x15{line}\r".encode())

    def drain(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.read(0.1)

    def settle(self) -> None:
        """Wait until it has loaded all that it loads."""
        while True:
            before = self.cpu()
            self.drain(1)
            if self.cpu() - before < 300:
                return

    def cpu(self) -> float:
        """Milliseconds so far, with those of the commands that it has run."""
        return sum(self.process.cpu_times()[:4]) * 1e3


@contextmanager
def _started(*command: str, **variables: str) -> Iterator[_App]:
    keyboard, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    modes = termios.tcgetattr(terminal)
    modes[3] &= ~(termios.ECHO | termios.ICANON)  # Only the app itself may show a key.
    termios.tcsetattr(terminal, termios.TCSANOW, modes)
    with tempfile.TemporaryDirectory() as home:
        env = environment(HOME=home, TERM="xterm-256color", ANTHROPIC_API_KEY="unused", **_NO_NETWORK, **variables)
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # A build with no compiled files would compile at every start.
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
        with subprocess.Popen(command, cwd=home, env=env, start_new_session=True, **streams) as process:
            try:
                yield _App(keyboard, process)
            finally:
                process.kill()
                os.close(keyboard)
                os.close(terminal)


async def start_up() -> AsyncIterator[Result]:
    async for result in against_released():
        yield result
    async for result in against_peer():
        yield result


async def against_released() -> AsyncIterator[Result]:
    """Both builds run on this interpreter and its libraries. CPU time is little changed by a busy machine."""

    def cpu(source: str, *, loaded: bool) -> float:
        with _started(sys.executable, "-m", "midrun", "--model", MODEL, PYTHONPATH=source) as app:
            app.echo("ж", repeat=0.05)
            if loaded:
                app.wait_for("○ idle")
            return app.cpu()

    def imports_alone() -> float:
        before = sum(os.times()[2:4])
        environ = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        subprocess.run([sys.executable, "-c", _LIBRARIES], check=True, env=environ)
        return (sum(os.times()[2:4]) - before) * 1e3

    with released_source() as old:
        for work, loaded, rounds, target in (
            ("Terminal app, CPU until the first key is shown", False, 9, None),
            ("Terminal app, CPU until the agent has loaded", True, 5, 0.6),
        ):
            now, then = (partial(cpu, source, loaded=loaded) for source in (f"{ROOT}/src", old))
            yield await compare(work, now, "the released build", then, "ms", rounds, at_most=target)
        yield await compare("Importing only its libraries", imports_alone, "the released build", then, "ms", 5)


async def against_peer() -> AsyncIterator[Result]:
    def until_typing(*command: str) -> float:
        start = time.perf_counter()
        with _started(*command) as app:
            app.echo("ж", repeat=0.05)
            return (time.perf_counter() - start) * 1e3

    def resident(*command: str) -> float:
        with _started(*command) as app:
            app.echo("ж", repeat=0.05)
            app.settle()
            return app.process.memory_info().rss / 1e6

    ours = (MIDRUN, "--model", MODEL)
    # This skips the peer's own argument parsing and update check, in its favour.
    theirs = (peer_python(), "-c", f"from apps.cli.tui import run_tui; run_tui(model={MODEL!r})")
    for work, sample, unit, rounds, limit in (
        ("Terminal app, start to first key shown", until_typing, "ms", 9, 0.3),
        ("Terminal app, resident memory once loaded", resident, "MB", 1, 1),
    ):
        mine, peer = partial(sample, *ours), partial(sample, *theirs)
        yield await compare(work, mine, "pydantic-deep", peer, unit, rounds, at_most=limit)


async def keystroke() -> AsyncIterator[Result]:
    async def saved(entries: int) -> tuple[str, ...]:
        queue = MessageQueue(store=f"sqlite:///{folder}/{entries}.db", session="s")
        reader = lease_of(queue)
        await reader.acquire()

        async def write(tx: Transaction) -> None:
            history.append(tx, [encode(message).body for message in agents.history(entries)])

        await reader.transact(write)
        await reader.close("")
        await queue.close()
        return MIDRUN, "--model", "test", "--store", f"sqlite:///{folder}/{entries}.db", "--session", "s"

    def delay(app: _App) -> float:
        delays = []
        app.clear()
        for key in "абвгдезиклмн":
            start = time.perf_counter()
            app.echo(key, repeat=5)
            delays.append((time.perf_counter() - start) * 1e3)
            time.sleep(0.05)
        return statistics.median(delays)

    with (
        tempfile.TemporaryDirectory() as folder,
        _started(*await saved(5_000)) as long,
        _started(*await saved(20)) as short,
    ):
        for app in (long, short):
            app.echo("ж", repeat=0.05)
            app.wait_for("○ idle")
            app.settle()
        work = "Keystroke to screen, 5,000 messages"
        yield await compare(work, partial(delay, long), "20 messages", partial(delay, short), "ms", 7, at_most=2)
        for app in (long, short):
            app.enter("!!while :; do echo tick; sleep 0.02; done & sleep 120; kill $!")
            app.drain(1)
        try:
            work = "Keystroke to screen, 5,000 messages, while output streams"
            yield await compare(work, partial(delay, long), "20 messages", partial(delay, short), "ms", 7, at_most=2)
        finally:
            for app in (long, short):
                app.enter("\x03")
                app.drain(1)
