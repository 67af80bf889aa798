"""The installed command in a real terminal."""

import re
import threading

from tests.support.commands import MIDRUN, midrun
from tests.support.terminal import tmux


def test_real_keys_work_and_quitting_loses_nothing(provider, tmp_path):
    provider.steps = [hung := threading.Event()]
    with tmux([MIDRUN, "--listen", *provider.options], tmp_path, NO_COLOR="1") as screen:
        screen.shows("Type a task")
        screen.keys("go", "Enter")
        assert provider.holding.wait(60)
        screen.keys("steerx", "BSpace", "Enter", "follow", "M-Enter")
        screen("set-buffer", "one\ntwo\nthree")
        screen("paste-buffer", "-p")
        screen.keys("C-t", "my draft")
        assert midrun("send", "ticket", "--source", "jira", cwd=tmp_path).returncode == 0
        screen.shows("follow-up local queued  follow", "one two three", "follow-up jira  queued  ticket", "my draft")
        assert not re.search(r"\x1b\[[\d;]*?(3[0-8]|9[0-7])[;m]", screen("capture-pane", "-p", "-e"))
        screen.keys("C-q")
        screen.shows("Session saved with 5 messages held", "exit code 0")
    hung.set()
    with tmux([MIDRUN, "--continue", *provider.options], tmp_path) as screen:
        screen.shows("queue: 5", "^R resume", "my draft")
        assert len(provider.seen) == 1
        screen.keys("C-r")
        screen.shows("▶ follow-up via jira", "○ idle")
    assert provider.seen[-1] == [
        "go",
        "[steering] steer",
        "[steering] one\ntwo\nthree",
        "follow",
        "[follow-up via jira] ticket",
    ]


def test_an_agent_that_cannot_load_ends_the_app_with_the_reason(tmp_path):
    with tmux([MIDRUN, "--model", "nonsense"], tmp_path) as screen:
        screen.shows("cannot use the model nonsense", "exit code 2")
