"""Both bridges against the emulator, while `midrun serve` is killed again and again."""

import asyncio
import json

import pytest

from midrun import connect
from tests.bridges.emulated import People, Proxy
from tests.bridges.support import slack_headers, until
from tests.support.commands import Running

THREADS, KILLS = 200, 8
POSTS_TO_A_LIFE = 2 * THREADS // (KILLS + 2)


@pytest.mark.timeout(600)
async def test_every_message_is_answered_once_in_its_own_thread(emulator, http, listen, stack, tmp_path):
    """Each SIGKILL comes at the worst moment: the service has stored a post, and has not said so yet."""
    people, store = People(http, emulator), f"sqlite:///{tmp_path}/sessions.db?timeout=3"
    slack, github, hook = [await stack.enter_async_context(Proxy(url)) for url in (*emulator.values(), None)]
    hook_url = await listen(hook)
    await people.set_up_github(hook_url, "s")
    alice, bot = [(await people.slack("auth.test", who))["user_id"] for who in ("alice", "agent")]
    channel = next(
        each["id"] for each in (await people.slack("conversations.list"))["channels"] if each["name"] == "work"
    )
    options = ["--port", "0", "--agent", "tests.bridges.echo:agent", "--store", store]
    options += ["--slack", "--slack-allow", "everyone", "--slack-api", f"{await listen(slack)}/api"]
    options += ["--github", "--github-repo", "alice/app", "--github-api", await listen(github)]
    secrets = {"SLACK_BOT_TOKEN": "agent-token", "MIDRUN_GITHUB_TOKEN": "agent-token"}
    secrets |= {"SLACK_SIGNING_SECRET": "s", "MIDRUN_GITHUB_SECRET": "s"}
    posts, lives, up, killed = [], [], asyncio.Event(), asyncio.Event()

    def stored(request, body):
        if request.method == "POST" and request.path.endswith(("chat.postMessage", "/comments")):
            posts.append(request.path)
            if len(lives) <= KILLS and len(posts) >= len(lives) * POSTS_TO_A_LIFE and up.is_set():
                up.clear()
                lives[-1].process.kill()
                killed.set()

    async def start():
        killed.clear()
        lives.append(stack.enter_context(Running("serve", *options, cwd=tmp_path, **secrets)))
        hook.url = await asyncio.to_thread(lives[-1].served_url)
        up.set()

    async def restart():
        for _ in range(KILLS):
            await killed.wait()
            await start()

    async def say_in_slack(text, **where):
        message = (await people.slack("chat.postMessage", channel=channel, text=text, **where))["message"]
        body = json.dumps({"type": "event_callback", "event": message | {"channel": channel, "user": alice}}).encode()
        for _ in range(KILLS + 1):  # Slack sends an event again until it is acknowledged.
            await up.wait()
            if (await http.post(f"{hook_url}/hooks/slack", content=body, headers=slack_headers("s", body))).is_success:
                return message["ts"]
        raise AssertionError(f"it was never acknowledged:\n{lives[-1].output}")

    threads, issues, turnstile = {}, {}, asyncio.Semaphore(4)

    async def converse(n):
        async with turnstile:
            thread = await say_in_slack(f"<@{bot}> tag-s{n}")
            number = (await people.issue(f"@agent tag-g{n}"))["number"]
            threads[thread], issues[number] = [f"tag-s{n}"], [f"tag-g{n}"]
            if n % 4 == 0:
                await say_in_slack(f"later: tag-s{n}b", thread_ts=thread)
                await people.comment(number, f"@agent later: tag-g{n}b", "bob")
                threads[thread].append(f"tag-s{n}b")
                issues[number].append(f"tag-g{n}b")

    slack.after = github.after = stored
    await start()
    async with asyncio.timeout(400), asyncio.TaskGroup() as tasks:
        tasks.create_task(restart())
        for n in range(THREADS):
            tasks.create_task(converse(n))
    async with connect(store) as sessions:

        async def all_done():
            await asyncio.sleep(0.5)
            statuses = await sessions.sessions(4 * THREADS)
            quiet = all(each.state == "idle" and not each.owed and not each.stuck for each in statuses)
            return quiet and len(statuses) == 2 * THREADS and len(posts) >= 2.5 * THREADS

        await until(all_done, patience=150)

    assert [life.process.poll() for life in lives] == [-9] * KILLS + [None]
    for thread, tags in threads.items():
        messages = (await people.slack("conversations.replies", channel=channel, ts=thread))["messages"]
        assert [each["text"] for each in messages if each["user"] == bot] == tags
        assert [reaction["name"] for reaction in messages[0]["reactions"]] == ["eyes"]
    for number, tags in issues.items():  # A comment's webhook can overtake its issue's.
        assert sorted(await people.answers(number)) == tags
