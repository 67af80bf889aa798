"""A Postgres server of the tests' own, on loopback."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlsplit

PASSWORD = "s3cret-pw"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).parent if initdb else None


class Server:
    def __init__(self, *, fsync=False, settings=""):
        self._binaries = find_binaries()
        self._user = "postgres" if os.geteuid() == 0 else None  # Postgres refuses to run as root.
        self._folder = Path(tempfile.mkdtemp(prefix="midrun-postgres-"))
        self._settings = f"-c fsync={'on' if fsync else 'off'} {settings}"
        self.port = free_port()
        self.url = f"postgresql://midrun:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-D", "data", "-U", "midrun", "--pwfile=password", "-A", "md5", "-E", "UTF8", "-N")
        self.start()
        return self

    def __exit__(self, *exc_info):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "stop", check=False)
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' {self._settings}"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        """Stop as a crash would."""
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def _run(self, program, *args, check=True):
        command = [self._binaries / program, *args]
        subprocess.run(command, cwd=self._folder, user=self._user, check=check, capture_output=True)


async def query(url, sql, *args):
    import asyncpg

    connection = await asyncpg.connect(url)
    try:
        return await connection.fetch(sql, *args)
    finally:
        await connection.close()


def new_database(server_url):
    """The URL of a fresh database, and a function that drops it."""
    name = f"midrun_{uuid.uuid4().hex}"

    def run(sql):
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(query(server_url, sql))

    run(f"CREATE DATABASE {name}")
    return urlsplit(server_url)._replace(path=f"/{name}").geturl(), lambda: run(f"DROP DATABASE {name} WITH (FORCE)")
