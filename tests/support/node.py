"""Installs the npm packages that tests drive."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock


def installed(*packages):
    """A folder whose `node_modules` has these, each as `name@version`. It is kept with the virtual environment."""
    if not shutil.which("npm"):
        pytest.skip("needs Node and npm")
    folder = Path(sys.prefix) / "npm" / hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (done := folder / "done").exists():
            options = ["--no-package-lock", "--no-save", "--no-audit", "--no-fund", "--ignore-scripts"]
            subprocess.run(["npm", "install", "--prefix", folder, *options, *packages], check=True)
            done.touch()
    return folder
