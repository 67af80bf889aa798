"""Real folders and repositories to work in, and a way to read one whole."""

import os
import stat
import subprocess
from pathlib import Path


def put(folder, files):
    """Write each file, or delete it if its text is `None`."""
    for name, text in files.items():
        file = Path(folder, name)
        if text is None:
            file.unlink()
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text if isinstance(text, bytes) else text.encode())


def contents(folder, skip=(".git", ".midrun", ".pydantic-ai-harness")):
    """Every file's bytes, link's target and mode."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for file in (Path(parent, name) for name in folders + files):
            mode = file.lstat().st_mode
            body = str(file.readlink()) if stat.S_ISLNK(mode) else file.read_bytes() if stat.S_ISREG(mode) else None
            found[str(file.relative_to(folder))] = (mode, body)
    return found


def texts(folder):
    return {name: body.decode() for name, (_, body) in contents(folder).items() if isinstance(body, bytes)}


def git(folder, *args):
    command = ["git", "--no-optional-locks", "-c", "user.name=T", "-c", "user.email=t@example.com", *args]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def repository(folder):
    """A repository with no identity, a stash, hooks that must not run, and staged, unstaged and untracked work."""
    put(folder, {"app.py": "one\ntwo\nthree\nfour\nfive\n", "staged.txt": "old\n", ".gitignore": ".env\n"})
    git(folder, "init", "-q", "-b", "trunk")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "First")
    put(folder, {"staged.txt": "stashed\n"})
    git(folder, "stash", "-q")
    put(folder, {"staged.txt": "staged\n"})
    git(folder, "add", "staged.txt")
    put(folder, {"staged.txt": "staged\nunstaged\r\n", "notes é.txt": "untracked\n", ".env": "KEY=1\n"})
    for hook in ("post-checkout", "pre-commit", "post-index-change", "reference-transaction"):
        put(folder, {f".git/hooks/{hook}": '#!/bin/sh\necho ran >> "$(dirname "$0")/ran"\n'})
        Path(folder, ".git/hooks", hook).chmod(0o755)
    return folder


def git_state(folder):
    """Every byte under .git: the index, the branches, the stash, and any trace of a hook."""
    return contents(Path(folder, ".git"))
