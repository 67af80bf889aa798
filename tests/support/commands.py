"""Runs the installed `midrun` command."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
MIDRUN = str(Path(sys.executable).with_name("midrun"))
PATIENCE = 60


def environment(**extra):
    return os.environ | {"PYTHONPATH": str(ROOT), **extra}


def midrun(*args, cwd, input="", **env):
    data = input if isinstance(input, bytes) else input.encode()
    done = subprocess.run(
        [MIDRUN, *args], cwd=cwd, input=data, capture_output=True, env=environment(**env), timeout=PATIENCE
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def eventually(check):
    """Poll another process, which offers no event to wait on, until `check` gives something true."""
    deadline = time.monotonic() + PATIENCE
    while not (result := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.03)
    return result


class Running:
    """A command in the background. Its two output streams are read as one."""

    def __init__(self, *args, cwd, stdin=subprocess.DEVNULL, **env):
        self.process = self._start(args, cwd, stdin, env)
        self.lines = []
        self._unread = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _start(self, args, cwd, stdin, env):
        streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([MIDRUN, *args], cwd=cwd, env=environment(**env), **streams)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.wait()
        self.process.__exit__(*exc_info)

    def _read(self):
        for line in map(bytes.decode, self.process.stdout):
            self.lines.append(line)
            self._unread.put(line)
        self._unread.put(None)

    @property
    def output(self):
        return "".join(self.lines)

    def expect(self, text):
        """The next line that has `text` in it."""
        with suppress(queue.Empty):
            while (line := self._unread.get(timeout=PATIENCE)) is not None:
                if text in line:
                    return line
        raise AssertionError(f"it never printed {text!r}:\n{self.output}")

    def type(self, text):
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def wait(self):
        code = self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        return code

    def served_url(self):
        return self.expect("Serving at").split()[2]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
