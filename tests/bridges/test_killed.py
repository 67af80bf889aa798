"""Both bridges against the emulator and the strict server's socket, while `midrun serve` is killed again and again."""

import asyncio
import json
import re
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise

import pytest
from aiohttp import web

from midrun import connect
from tests.bridges.emulated import People, Proxy
from tests.bridges.strict_slack import StrictSlack
from tests.bridges.support import slack_headers, until
from tests.support.commands import Running

THREADS = 200
MOMENTS = ["slack stored", "github stored", "acknowledged", "about to post"] * 2
"""When each life ends: a service has stored a post and not said so, an acknowledgement is lost, or a post is."""
TO_A_LIFE = THREADS // len(MOMENTS)


class Lives(list):
    """Each life brings new threads, and is killed the tenth time that its moment comes for one of them."""

    def __init__(self, hook):
        self.up, self.seconds, self._hook, self._seen = asyncio.Event(), [], hook, Counter()

    async def begin(self, running):
        running.killed = asyncio.Event()
        self.append(running)
        self._hook.url = await asyncio.to_thread(running.served_url)
        running.began = time.monotonic()
        self.up.set()

    def ends_at(self, moment, body):
        life, tag = len(self) - 1, re.search(rb"tag-[sg](\d+)", body)
        if tag and int(tag[1]) // TO_A_LIFE == life and MOMENTS[life] == moment:
            self._seen[life] += 1
            if self._seen[life] == 10:
                self.up.clear()
                self._hook.url = None
                self[-1].process.kill()
                self[-1].killed.set()
                self.seconds.append(round(time.monotonic() - self[-1].began, 1))
                return True
        return False


def messages_of(service, n):
    """A thread's messages. One in 25 needs an approval, one in 5 has a follow-up, and one in 5 a steer."""
    tag = f"tag-{service}{n}"
    if n % 25 == 1:
        return [f"{tag} deploy"]
    return [tag, *{0: [f"later: {tag}b"], 2: [f"{tag}b"]}.get(n % 5, [])]


def check(said, posts):
    """The agent lists every tag that it has read. So each answer has to add to the last, and the last has them all."""
    answers = [post.split() for post in posts if post.startswith("tag-")]
    assert answers and sorted(answers[-1]) == re.findall(r"tag-\w+", " ".join(said)), posts
    assert all(later[: len(first)] == first != later for first, later in pairwise(answers)), posts
    assert (len(posts) > len(answers)) == ("deploy" in said[0]), posts
    return Counter(messages=len(said), answers=len(answers), approvals=len(posts) - len(answers))


@pytest.mark.timeout(900)
async def test_every_message_is_answered_once_in_its_own_thread(emulator, http, listen, stack, tmp_path):
    people, store = People(http, emulator), f"sqlite:///{tmp_path}/sessions.db?timeout=5"
    slack, github, hook = [await stack.enter_async_context(Proxy(url)) for url in (*emulator.values(), None)]
    hook_url, strict, lives = await listen(hook), StrictSlack(), Lives(hook)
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

    async def thread_of(ts):
        """Its messages from people, and those from the agent."""
        messages = (await people.slack("conversations.replies", channel=channel, ts=ts))["messages"]
        return [[each for each in messages if (each["user"] == bot) == ours] for ours in (False, True)]

    async def new_posts(posts):
        """Each post of the agent's as it comes. There may be several approvals, if a kill interrupts the call."""
        seen = 0
        while True:
            await asyncio.sleep(0.5)
            await lives.up.wait()
            for post in (await posts())[seen:]:
                seen += 1
                yield post

    threads, issues = {}, {}

    async def in_slack(n):
        async def say(text, **where):
            message = (await people.slack("chat.postMessage", channel=channel, text=text, **where))["message"]
            await deliver({"type": "event_callback", "event": message | {"channel": channel}}, n % 2)
            return message["ts"]

        async def posts():
            return (await thread_of(thread))[1]

        first, *others = said = messages_of("s", n)
        threads[thread := await say(f"<@{bot}> {first}")] = said
        for text in others:
            await say(text, thread_ts=thread)
        if "deploy" in first:
            async for post in new_posts(posts):
                if post["text"].startswith("tag-"):
                    break
                await deliver(strict.click_on(post | {"channel": channel}, "Approve", alice), n % 2)

    async def on_github(n):
        first, *others = said = messages_of("g", n)
        issues[number := (await people.issue(f"@agent {first}"))["number"]] = said
        for text in others:
            await people.comment(number, f"@agent {text}", "bob")
        if "deploy" in first:
            async for post in new_posts(lambda: people.answers(number)):
                if post.startswith("tag-"):
                    break
                await people.comment(number, re.search(r"`(@agent approve \w+)`", post)[1])

    async def start():
        await lives.begin(stack.enter_context(Running("serve", *options, cwd=tmp_path, **secrets)))

    async with asyncio.timeout(600), asyncio.TaskGroup() as tasks:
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
    from_slack, from_github = Counter(), Counter()
    for thread, said in threads.items():
        theirs, ours = await thread_of(thread)
        from_slack += (counts := check(said, [post["text"] for post in ours]))
        assert counts["answers"] == 2 or not said[-1].startswith("later")
        assert all(post["text"].startswith(("tag-", f"Approved by <@{alice}>")) for post in ours)
        assert [[reaction["name"] for reaction in each["reactions"]] for each in theirs] == [["eyes"]] * len(said)
    for number, said in issues.items():  # A comment's webhook can overtake its issue's, which then steers that turn.
        from_github += check(said, posts := await people.answers(number))
        assert len(set(posts)) == len(posts)
    print(f"Slack {dict(from_slack)}, GitHub {dict(from_github)}, killed after serving for {lives.seconds} s")
