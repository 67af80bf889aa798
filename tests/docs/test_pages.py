"""The README and the docs say what is so."""

import re
import shlex
import subprocess
import sys
import threading
from importlib import import_module

import pytest
import typer

import midrun
from midrun.apps.cli.main import COMMANDS
from midrun.apps.server.app import all_routes
from tests.support.commands import ROOT, Running

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES[1:])
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, (kind, code) in enumerate(BLOCK.findall(page.read_text()))
        if kind == language
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_example_prints_what_its_comments_say(code, provider, tmp_path):
    def run():
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    if "Client()" in code:
        with Running("run", "--listen", *provider.options, cwd=tmp_path) as live:
            live.expect("listens at")
            printed = run()
    else:
        printed = run()
    assert printed == re.findall(r"#> (.*)", code)


@pytest.mark.needs("curl")
def test_the_curl_example_works(provider, tmp_path):
    (script,) = [block.values[0] for block in blocks("sh") if "curl" in block.values[0]]
    provider.steps = [hung := threading.Event()]
    with Running("run", "go", "--listen", *provider.options, cwd=tmp_path):
        assert provider.holding.wait(60)
        done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    hung.set()
    assert '"delivery":"steered"' in done.stdout


def test_every_command_line_parses_and_every_option_is_documented():
    lines = [line for block in blocks("sh") for line in block.values[0].splitlines()]
    lines = [match[1] for line in lines if (match := re.search(r"(?:^|\| |=\S+ )midrun\b ?(.*)", line))]
    assert len(lines) > 15
    parsers = {}
    for name in COMMANDS:
        app = typer.Typer(add_completion=False)
        app.command(name)(getattr(import_module(f"midrun.apps.cli.{name}"), name))
        parsers[name] = typer.main.get_command(app)
        assert [o for p in parsers[name].params for o in p.opts if o.startswith("--") and o not in MANUAL] == []
    for line in lines:
        words = shlex.split(line, comments=True)
        name = words.pop(0) if words and words[0] in parsers else "tui"
        parsers[name].make_context(name, words)


def test_every_public_name_event_and_route_is_documented():
    assert [name for name in midrun.__all__ + midrun.events.__all__ if f"`{name}" not in MANUAL] == []
    routes = [f"{route.method} {route.path}" for route in all_routes()]
    assert [route for route in routes if route not in MANUAL] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
