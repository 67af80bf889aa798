"""The released build, from the repository's history."""

import subprocess
import tarfile
from io import BytesIO

from tests.support.commands import ROOT

FORMAT_1 = "5a378c5"


def unpack(folder):
    archive = subprocess.run(["git", "archive", FORMAT_1, "src", "tests"], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder
