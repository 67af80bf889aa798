import subprocess

import pytest


@pytest.fixture(autouse=True)
def config(tmp_path_factory, monkeypatch):
    """The user's own folder, empty."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(base := tmp_path_factory.mktemp("config")))
    (base / "midrun").mkdir()
    return base / "midrun"


@pytest.fixture
def repo(tmp_path):
    """A git repository, whose path needs quoting."""
    folder = tmp_path / "it's a prøject"
    (folder / "src").mkdir(parents=True)
    (folder / "src/calc.py").write_text("".join(f"line {number}\n" for number in range(1, 201)))
    script = "git init -q && git config user.name t && git config user.email t@t && git add . && git commit -qm first"
    subprocess.run(script, shell=True, cwd=folder, check=True)
    return folder
