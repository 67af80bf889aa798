"""A round's store, and the faults that strike all of it.

A full disk is `RLIMIT_FSIZE` of 0 on the processes that write the database, so that each write to a file fails.
"""

import asyncio
import resource
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.faults.workers import LEASE
from tests.support import postgres


class Sqlite:
    def __init__(self, folder):
        self.folder = folder

    def url_through(self, cable):
        return f"sqlite:///{self.folder}/sessions.db?timeout={LEASE}"

    async def restart(self, fleet, seconds):
        """It has no server. With every process gone at once, the next has to recover the file."""
        workers = list(fleet.workers)
        for worker in workers:
            worker.signal(signal.SIGKILL)
        for worker in workers:
            await worker.ended.wait()

    async def fill(self, fleet, seconds):
        limited = set()
        for _ in range(round(seconds / 0.05)):  # Workers that start meanwhile find it full too.
            for process in {worker.process for worker in fleet.workers} - limited:
                limited.add(process)
                _limit_files(process, 0)
            await asyncio.sleep(0.05)
        for process in limited:
            _limit_files(process, resource.RLIM_INFINITY)


class Postgres:
    def __init__(self, folder, server, url):
        self.folder, self._server, self._url = folder, server, url

    def url_through(self, cable):
        cable.to = self._server.port
        return self._url.replace(f":{self._server.port}/", f":{cable.port}/")

    async def restart(self, fleet, seconds):
        await asyncio.to_thread(self._server.stop)
        await asyncio.sleep(seconds)
        await asyncio.to_thread(self._server.start)

    async def fill(self, fleet, seconds):
        """Postgres panics when it cannot write its log, and stays down until someone makes room and starts it."""
        ((folder,),) = await postgres.query(self._server.url, "SHOW data_directory")
        head = psutil.Process(int((Path(folder) / "postmaster.pid").read_text().split()[0]))
        await asyncio.to_thread(_limit_as_its_user, [head, *head.children()])
        await asyncio.sleep(seconds)
        with suppress(subprocess.CalledProcessError):  # It has stopped by itself.
            await asyncio.to_thread(self._server.stop)
        await asyncio.to_thread(self._server.start)


def _limit_files(process, size):
    with suppress(psutil.NoSuchProcess):
        process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def _limit_as_its_user(processes):
    """The server may run as another user, and in a container even root may set only its own processes' limits."""
    script = 'for pid; do prlimit --fsize=0: --pid="$pid"; done'
    user, group = processes[0].uids().real, processes[0].gids().real
    command = ["sh", "-c", script, "sh", *(str(process.pid) for process in reversed(processes))]
    subprocess.run(command, user=user, group=group, capture_output=True, check=True)
