import asyncio
import inspect
import os

import psutil

from tests.support.scripted import outline


async def until(check):
    """Poll for what another process does, until `check` gives something true."""
    async with asyncio.timeout(60):
        while not (result := await found if inspect.isawaitable(found := check()) else found):
            await asyncio.sleep(0.02)
    return result


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def pids_in(path, count):
    await until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return list(map(int, path.read_text().split()))


def results(model):
    return [line for line in outline(model.requests[-1]) if line.startswith(("result", "failed", "denied"))]


class Tap:
    """A command that prints what the test says, and exits when the tap is closed."""

    def __init__(self, folder):
        os.mkfifo(path := folder / "tap")
        self.command, self._file = f"cat '{path}'", os.open(path, os.O_RDWR)

    async def say(self, session, *lines):
        """Print them, and wait until the session has them."""
        expected = sum(each.lines for each in await session.monitors()) + len(lines)
        os.write(self._file, "".join(f"{line}\n" for line in lines).encode())

        async def arrived():
            return sum(each.lines for each in await session.monitors()) == expected

        await until(arrived)

    def close(self):
        if self._file is not None:
            os.close(self._file)
        self._file = None
