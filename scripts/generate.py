"""Writes all that derives from the declarations of the operations: `python -m scripts.generate [--no-docs]`."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from scripts.generation import handles

ROOT = Path(__file__).parent.parent


def generated(with_docs: bool = True) -> Iterator[tuple[Path, str]]:
    """Each file, and what it should hold."""
    for name, source in handles.modules().items():
        path = ROOT / "src/midrun/sdk/generated" / f"{name}.py"
        yield path, _ruff(path, _ruff(path, source, "check", "--select", "I,F401", "--fix-only"), "format")

    from scripts.generation import reference, typescript  # They need the handles to be written first.

    yield ROOT / "web/src/state/generated.ts", typescript.source()
    if with_docs:
        yield ROOT / "docs/api.md", reference.page()


def _ruff(path: Path, source: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "ruff", *arguments, "--quiet", "--stdin-filename", str(path)]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, encoding="utf-8", check=True, cwd=ROOT).stdout


if __name__ == "__main__":
    for path, text in generated(with_docs="--no-docs" not in sys.argv):
        path.write_text(text, encoding="utf-8")
