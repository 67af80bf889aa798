"""Approvals and questions outlive the process that asked, and are answered from the command line."""

import json
import subprocess
from contextlib import contextmanager

from midrun import Client
from tests.cli.warm import Running, midrun
from tests.support.commands import MIDRUN, eventually
from tests.support.terminal import tmux

AGENT = ["--agent", "tests.cli.asker:agent"]
PICKED = [{"Database": ["Postgres"], "Checks": ["Lint", "Tests"]}]


@contextmanager
def server(cwd, *options):
    with Running("serve", "--port", "0", *options, cwd=cwd, MIDRUN_TOKEN="t") as running:
        running.url = running.served_url()
        yield running


def park(url, session, task):
    with Client(url, token="t", session=session) as client:
        id = client.send(task)["id"]
        eventually(lambda: (status := client.status())["parked"] or status["error"])
        return id


def output(url, session, id):
    with Client(url, token="t", session=session) as client:
        return json.loads(client.get(id, wait=60)["answer"]["output"])


def test_what_waits_outlives_a_kill_and_a_restart_and_is_acted_on_once(database_url, tmp_path):
    options = [*AGENT, "--store", database_url]
    with server(tmp_path, *options) as killed:
        ids = {"a": park(killed.url, "a", "ship"), "q": park(killed.url, "q", "ask")}
        killed.process.kill()
    with server(tmp_path, *options) as second:
        assert midrun("approve", cwd=tmp_path).stdout.startswith("Allowed ship")
        assert midrun("reply", "postgres; 1, 3", cwd=tmp_path).returncode == 0
        assert (output(second.url, "a", ids["a"]), output(second.url, "q", ids["q"])) == (["shipped"], PICKED)
        ids = {"b": park(second.url, "b", "ship"), "r": park(second.url, "r", "ask")}
        second.process.terminate()
        assert second.wait() == 0
    assert midrun("reply", "2;Lint,Tests", "--store", database_url, cwd=tmp_path).returncode == 0
    with server(tmp_path, *options) as third:
        assert midrun("approve", "--url", third.url, "--session", "b", cwd=tmp_path).returncode == 0
        assert (output(third.url, "b", ids["b"]), output(third.url, "r", ids["r"])) == (["shipped"], PICKED)
    assert (tmp_path / "shipped").read_text() == f"prod {second.process.pid}\nprod {third.process.pid}\n"


def test_export_finds_the_server_here_and_the_store_of_a_folder_above(sqlite_url, tmp_path):
    (below := tmp_path / "src").mkdir()
    for store in (["--store", sqlite_url], []):
        with server(tmp_path, *AGENT, *store) as running:
            park(running.url, "a", "ship")
            assert "**Call** `ship" in midrun("export", "--session", "a", cwd=tmp_path).stdout
            assert "no session has the id 'b'" in midrun("export", "--session", "b", cwd=tmp_path).stderr
    assert "**Call** `ship" in midrun("export", cwd=below).stdout
    assert "**Call** `ship" in midrun("export", "--store", sqlite_url, cwd=below).stdout


def test_the_commands_never_guess_and_a_front_server_claims_no_session(sqlite_url, tmp_path):
    def command(*args, code=0):
        done = midrun(*args, "--url", front.url, cwd=tmp_path, MIDRUN_TOKEN="t")
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout

    with (
        server(tmp_path, "--concurrency", "0", "--store", sqlite_url) as front,
        server(tmp_path, *AGENT, "--agent-name", "shipper", "--store", sqlite_url),
    ):
        ids = {
            name: park(front.url, name, task)
            for name, task in zip("abpf", ("ship", "ship", "pay", "fail"), strict=True)
        }
        shown = command("status")
        assert all(text in shown for text in ("a: busy, parked", "to: prod", "invoice: 7", "midrun retry --session f"))
        assert "--session a" in (listed := command("approve", code=2)) and "--session b" in listed
        status = json.loads(command("status", "--session", "b", "--json"))
        assert status["agent"] == "shipper"
        command("approve", "nope", code=5)
        command("approve", status["approvals"][0]["id"].upper(), "--deny", "not today")
        command("reply", "--data", '{"paid": true}')
        assert "not today" in output(front.url, "b", ids["b"])[0]
        assert output(front.url, "p", ids["p"]) == [{"paid": True}] and not (tmp_path / "shipped").exists()
        (tmp_path / "mended").touch()
        assert "turn of f" in command("retry")
        with tmux([MIDRUN, "attach", "--url", front.url, "--session", "a"], tmp_path, MIDRUN_TOKEN="t") as screen:
            screen.shows("Allow ship", "attached")
            screen.keys("C-q")
            screen.shows("Left session a", "exit code 0")
        assert [each["id"] for each in json.loads(command("status", "--json"))["sessions"]] == ["a"]


def test_run_shows_a_parked_question_again_and_a_line_answers_it(tmp_path):
    options = [*AGENT, "--session", "s", "--steer-stdin"]
    with Running("run", "ask", *options, cwd=tmp_path, stdin=subprocess.PIPE) as killed:
        killed.expect("Which checks?")
    with Running("run", *options, cwd=tmp_path, stdin=subprocess.PIPE) as run:
        run.expect("Which checks?")
        run.type("POSTGRES\r\n/reply 1,3\r\n")
        assert run.wait() == 0
    assert json.dumps(PICKED) in run.output


def test_with_no_one_to_ask_run_tells_the_model(tmp_path):
    done = midrun("run", "ask", *AGENT, cwd=tmp_path)
    assert done.returncode == 0 and '{"Database": ["No one is there to answer.' in done.stdout


def test_an_approval_is_refused_when_its_time_runs_out(tmp_path):
    options = [*AGENT, "--answer-timeout", "0.2", "--steer-stdin"]
    with Running("run", "ship", *options, cwd=tmp_path, stdin=subprocess.PIPE) as run:
        assert run.wait() == 0
    assert "approve ship" in run.output and not (tmp_path / "shipped").exists()
