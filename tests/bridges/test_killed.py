"""Both bridges against the emulator, with the strict server's socket, while `midrun serve` is killed again and again."""

import asyncio
import json
import re
from collections import Counter
from contextlib import suppress

import pytest
from aiohttp import web

from midrun import connect
from tests.bridges.emulated import People, Proxy
from tests.bridges.strict_slack import StrictSlack
from tests.bridges.support import slack_headers, until
from tests.support.commands import Running

THREADS = 200
MOMENTS = ["slack stored", "github stored", "acknowledged", "about to post"] * 2
"""When each life ends. A service has stored a post and not said so; an acknowledgement is lost; a post never arrives."""
TO_A_LIFE = THREADS // len(MOMENTS)


class Lives(list):
    """Each life brings new threads, and is killed the tenth time that its moment comes for one of them."""

    def __init__(self):
        self.up, self._seen = asyncio.Event(), Counter()

    async def begin(self, running):
        running.killed = asyncio.Event()
        self.append(running)
        return await asyncio.to_thread(running.served_url)

    def ends_at(self, moment, body):
        life, tag = len(self) - 1, re.search(rb"tag-[sg](\d+)", body)
        if tag and int(tag[1]) // TO_A_LIFE == life and MOMENTS[life] == moment:
            self._seen[life] += 1
            if self._seen[life] == 10:
                self.up.clear()
                self[-1].process.kill()
                self[-1].killed.set()
                return True
        return False


@pytest.mark.timeout(600)
async def test_every_message_is_answered_once_in_its_own_thread(emulator, http, listen, stack, tmp_path):
    people, store = People(http, emulator), f"sqlite:///{tmp_path}/sessions.db?timeout=3"
    slack, github, hook = [await stack.enter_async_context(Proxy(url)) for url in (*emulator.values(), None)]
    hook_url, strict, lives = await listen(hook), StrictSlack(), Lives()
    await people.set_up_github(hook_url, "s")
    alice, bot = [(await people.slack("auth.test", who))["user_id"] for who in ("alice", "agent")]
    channels = (await people.slack("conversations.list"))["channels"]
    channel = next(each["id"] for each in channels if each["name"] == "work")

    async def service(request):
        if request.path in ("/socket", "/api/apps.connections.open"):
            return await strict(request)
        with suppress(ConnectionError):
            if not lives.ends_at("about to post", await request.read()):
                return await (slack if request.path.startswith("/api/") else github)(request)
        return web.Response(status=502)

    slack.after = lambda _, body: lives.ends_at("slack stored", body)
    github.after = lambda _, body: lives.ends_at("github stored", body)
    api = await listen(service)
    options = ["--port", "0", "--agent", "tests.bridges.echo:agent", "--store", store]
    options += ["--slack", "--slack-approver", alice, "--slack-api", f"{api}/api"]
    options += ["--github", "--github-repo", "alice/app", "--github-approver", "alice", "--github-api", api]
    secrets = {"SLACK_BOT_TOKEN": "agent-token", "SLACK_APP_TOKEN": "xapp-1", "MIDRUN_GITHUB_TOKEN": "agent-token"}
    secrets |= {"SLACK_SIGNING_SECRET": "s", "MIDRUN_GITHUB_SECRET": "s"}

    async def deliver(payload, by_socket):
        """As Slack does, again and again until it is acknowledged."""
        body = json.dumps(payload).encode()
        for _ in range(len(MOMENTS) + 1):
            await lives.up.wait()
            if by_socket:
                acknowledged = await strict.offer("events_api", payload)
            else:
                answer = await http.post(f"{hook_url}/hooks/slack", content=body, headers=slack_headers("s", body))
                acknowledged = answer.is_success
            if acknowledged and not lives.ends_at("acknowledged", body):
                return
        raise AssertionError(f"it was never acknowledged:\n{lives[-1].output}")

    async def posts_in(thread):
        messages = (await people.slack("conversations.replies", channel=channel, ts=thread))["messages"]
        return [each for each in messages if each["user"] == bot], messages[0].get("reactions", [])

    async def asked_in(thread):
        await asyncio.sleep(0.5)
        return (await posts_in(thread))[0]

    async def asked_on(number):
        await asyncio.sleep(0.5)
        return lives.up.is_set() and await people.answers(number)

    threads, issues = {}, {}

    async def in_slack(n):
        async def say(text, **where):
            message = (await people.slack("chat.postMessage", channel=channel, text=text, **where))["message"]
            await deliver({"type": "event_callback", "event": message | {"channel": channel}}, n % 2)
            return message["ts"]

        thread = await say(f"<@{bot}> tag-s{n}" + " deploy" * (n % 25 == 1))
        threads[thread] = expected = [f"tag-s{n}"]
        if n % 25 == 1:
            (asked,) = await until(lambda: asked_in(thread), patience=200)
            await deliver(strict.click_on(asked | {"channel": channel}, "Approve", alice), n % 2)
            expected.insert(0, f"Approved by <@{alice}>")
        elif n % 5 == 0:
            await say(f"later: tag-s{n}b", thread_ts=thread)
            expected.append(f"tag-s{n}b")

    async def on_github(n):
        number = (await people.issue(f"@agent tag-g{n}" + " deploy" * (n % 25 == 1)))["number"]
        issues[number] = expected = [f"tag-g{n}"]
        if n % 25 == 1:
            (asked,) = await until(lambda: asked_on(number), patience=200)
            await people.comment(number, re.search(r"`(@agent approve \w+)`", asked)[1])
            expected.append(asked)
        elif n % 5 == 0:
            await people.comment(number, f"@agent later: tag-g{n}b", "bob")
            expected.append(f"tag-g{n}b")

    async def start():
        hook.url = await lives.begin(stack.enter_context(Running("serve", *options, cwd=tmp_path, **secrets)))
        lives.up.set()

    async with asyncio.timeout(400), asyncio.TaskGroup() as tasks:
        for first in range(0, THREADS, TO_A_LIFE):
            await start()
            for n in range(first, first + TO_A_LIFE):
                tasks.create_task(in_slack(n))
                tasks.create_task(on_github(n))
            await lives[-1].killed.wait()
        await start()
    async with connect(store) as sessions:

        async def all_done():
            await asyncio.sleep(0.5)
            statuses = await sessions.sessions(4 * THREADS)
            quiet = all(each.state == "idle" and not each.owed and not each.stuck for each in statuses)
            return quiet and len(statuses) == 2 * THREADS

        await until(all_done, patience=150)

    assert [life.process.poll() for life in lives] == [-9] * len(MOMENTS) + [None]
    assert not [life.output for life in lives if "Traceback" in life.output]
    assert len(threads) == len(issues) == THREADS
    for thread, expected in threads.items():
        posts, reactions = await posts_in(thread)
        assert [each["text"].partition(":")[0] for each in posts] == expected
        assert [reaction["name"] for reaction in reactions] == ["eyes"]
    for number, expected in issues.items():  # A comment's webhook can overtake its issue's.
        assert sorted(await people.answers(number)) == sorted(expected)
