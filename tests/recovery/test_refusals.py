"""What a provider refuses is set aside, and nothing else is."""

from pathlib import Path

import pytest
from pydantic_ai import ImageUrl, ToolReturn

from midrun import Patience, create_deep_agent, events, resolve_attachments
from tests.recovery.rig import image
from tests.support.providers import Anthropic, Cut, Failing, Google
from tests.support.scripted import user_texts

FETCH = [("fetch", {})]


def refusing(*words):
    return lambda texts: any(word in text for text in texts for word in words) and "Invalid request."


async def test_a_400_kb_result_that_is_refused_is_set_aside_and_the_session_goes_on(rig, api, sqlite_url):
    r = await rig(FETCH, "one", FETCH, api=api, store=sqlite_url)
    r.results = ["a small result", big := "x" * 400_000]
    r.server.objects_to = lambda texts: max(map(len, texts)) > 100_000 and "Invalid value."
    await r.say("first")
    await r.say("second")
    assert await r.notices("set_aside") == ["Set aside a result of fetch, which the provider refused: Invalid value."]
    await r.session.close()
    await r.open(store=sqlite_url)
    r.server.turned_down.clear()
    await r.say("third")
    assert r.server.turned_down == [] and "a small result" in r.sent and "a result of fetch was set aside" in r.sent
    assert (await r.session.history_json(full=True)).count(big) == 1 and big not in await r.session.history_json()


@pytest.mark.parametrize(
    "bad", [["result 1"], ["reply 2"], ["message 0"], ["text 3"], ["result 0", "reply 3"]], ids=str
)
async def test_whoever_put_it_there_only_that_is_set_aside(rig, bad):
    r = await rig()
    for n in range(4):
        r.steps, r.results = [[("fetch", {}), ("write", {"text": f"text {n}"})], f"reply {n}"], [f"result {n}"]
        await r.say(f"message {n}")
    r.server.objects_to = refusing(*bad)
    await r.say("go on")
    everything = [f"{kind} {n}" for n in range(4) for kind in ("message", "text", "result", "reply")]
    assert {text for text in everything if text not in r.sent} == set(bad)


async def test_an_image_url_that_expires_is_set_aside_and_the_others_stay(rig, api):
    r = await rig(api=api)
    r.server.pages = dict.fromkeys(["/a.png?signature=1", "/b.png"], image(9).data)
    # Gemini's client fetches an image itself. The others pass on its address.
    urls = [
        ImageUrl(r.server.url + path, media_type="image/png", force_download=api is Google and "allow-local")
        for path in r.server.pages
    ]
    for url in urls:
        await r.say(["look", url])
    r.server.dead_urls.add(urls[0].url)
    del r.server.pages["/a.png?signature=1"]
    await r.say("and now?")
    assert len(r.server.api.images(r.server.bodies[-1])) == 1 and "/a.png was set aside" in r.sent


def test_a_url_that_no_provider_could_fetch_is_not_attached():
    for host in ("localhost:3000", "127.0.0.1", "192.168.1.7", "[::1]:80", "nas.local", "web"):
        text = f"Why does http://{host}/logo.png 404?"
        assert resolve_attachments(text) == (text, [])


async def test_a_new_messages_refused_image_is_set_aside_and_its_text_answered(rig):
    r = await rig(api=Anthropic)
    await r.say(["compare", image(10, 1), image(4_000_000, 2)])
    assert len(r.server.api.images(r.server.bodies[-1])) == 1
    assert "the file 2.png, which the provider refused: image exceeds 5 MB" in (await r.notices("set_aside"))[0]
    assert user_texts(await r.session.history(full=True)) == ["compare<file><file>"]


@pytest.mark.parametrize("result", [["see", image(4_000_000)], ToolReturn("see", content=[image(4_000_000)])], ids=type)
async def test_so_is_a_tools(rig, result):
    r = await rig(FETCH, api=Anthropic)
    r.results = [result]
    await r.say("go")
    assert "see" in r.sent and "0.png was set aside" in r.sent


@pytest.mark.parametrize("result", ["caf\udce9.txt", {"caf\udce9.txt": [Path("caf\udce9.txt")]}], ids=type)
async def test_a_file_name_that_is_not_unicode(rig, result, store_url):
    r = await rig(FETCH, store=store_url)
    r.results = [result]
    assert await r.say("list") == await r.say("again") == "done"
    assert "caf?.txt" in r.sent


async def test_nor_does_one_trouble_the_ready_made_agent(rig, tmp_path):
    (tmp_path / "caf\udce9.txt").write_text("hello")
    calls = [("list_files", {}), ("grep", {"pattern": "hello"}), ("read_file", {"path": "caf\udce9.txt"})]
    r = await rig(calls, agent=create_deep_agent, workspace=tmp_path)
    assert await r.say("list") == await r.say("again") == "done"


async def test_a_server_that_takes_no_tool_messages_goes_on_without_the_turns_that_have_them(rig):
    r = await rig([("write", {})])
    await r.say("first")
    r.server.objects_to = lambda texts: "tool" in texts and "Conversation roles must alternate user/assistant"
    await r.say("second")
    await r.say("third")
    assert "first" in r.sent and "second" in r.sent and len(await r.notices("compacted")) == 1


async def test_a_refusal_that_hides_an_overflow(rig):
    r = await rig(window=4_000)
    await r.say("first")
    r.server.objects_to = refusing("first")
    await r.say("word " * 10_000)
    assert len(await r.notices("set_aside")) == len(await r.notices("shortened")) == 1


@pytest.mark.parametrize("answered_since", [False, True])
async def test_a_refused_summary_is_set_aside(rig, answered_since):
    r = await rig()
    for word in ("hello ", "more ", "again "):
        await r.say(word * 100)
    assert await r.session.compact()
    if answered_since:
        await r.say("and more")
    r.server.objects_to = refusing("hello")
    await r.say("go on")
    (notice,) = await r.notices("set_aside")
    assert "the summary of the earlier conversation" in notice


async def test_a_400_with_another_cause_eats_nothing(rig):
    r = await rig(FETCH)
    r.results = ["a result"]
    await r.say(["first", image(10)])
    before, r.server.objects_to = await r.session.history_json(), lambda texts: "temperature is not supported"
    error = (await r.turn("second")).error
    assert "nothing earlier in the conversation is the cause" in error and "temperature is not supported" in error
    assert await r.session.history_json() == before and len(r.server.turned_down) == 3


@pytest.mark.parametrize("times", [1, 2])
async def test_nor_does_one_that_ends_by_itself(rig, times):
    r = await rig(FETCH)
    r.results = ["a result"]
    await r.say("first")
    r.steps = [Failing("invalid")] * times
    await r.say("second")
    assert "a result" in r.sent and "first" in r.sent and await r.events(events.Notice) == []


async def test_a_refused_new_message_is_held_where_it_can_be_changed(rig):
    r = await rig()
    await r.say("first")
    r.server.objects_to = refusing("bad")
    assert (await r.turn("bad")).outcome == "failed"
    await r.say("good")
    assert [(each.content, each.state) for each in await r.session.queue.pending()] == [("bad", "held")]


@pytest.mark.parametrize("fault", [Cut("I think", "filter"), Failing("broken")], ids=str)
async def test_a_result_that_always_trips_a_filter_or_a_500_is_set_aside_too(rig, fault):
    r = await rig(
        FETCH, *[lambda items: fault if "poison" in r.sent else "done"] * 999, patience=Patience(5, first_wait=0.02)
    )
    r.results = ["poison"]
    assert await r.say("go") == "done" and len(await r.notices("set_aside")) == 1
