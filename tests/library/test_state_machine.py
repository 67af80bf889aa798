"""Random sends, edits, claims, failures and cancels against a real agent, checked against plain lists."""

import asyncio

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from pydantic_ai import capture_run_messages

from midrun import MessageQueue, MessageQueueCapability, MessageStateError, QueueFullError
from tests.support.scripted import Gate, Script, agent_with, user_texts

CAP = 4


class Steering(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.do = self.loop.run_until_complete
        self.queue = MessageQueue(CAP)
        self.state, self.text, self.mode = {}, {}, {}
        self.order, self.delivered, self.history = [], [], []
        self.run = None

    def having(self, *states):
        return [id for id in self.order if self.state[id] in states]

    def new_text(self):
        self.texts_made = getattr(self, "texts_made", 0) + 1
        return f"m{self.texts_made}"

    @rule(mode=st.sampled_from(["all", "one_at_a_time"]))
    def send(self, mode):
        text = self.new_text()
        if len(self.having("queued", "held")) >= CAP:
            with pytest.raises(QueueFullError):
                self.queue.steer_sync(text, mode)
            return
        id = self.queue.steer_sync(text, mode).id
        self.order.append(id)
        self.state[id], self.text[id], self.mode[id] = "queued", text, mode

    @precondition(lambda self: self.order)
    @rule(data=st.data(), withdraw=st.booleans())
    def change(self, data, withdraw):
        id, text = self.order[-data.draw(st.integers(1, min(len(self.order), 5)))], self.new_text()
        change = self.queue.withdraw(id) if withdraw else self.queue.edit(id, text)
        if self.state[id] not in ("queued", "held"):
            with pytest.raises(MessageStateError, match=self.state[id]):
                self.do(change)
            return
        self.do(change)
        (self.state if withdraw else self.text)[id] = "withdrawn" if withdraw else text

    @rule(hold=st.booleans())
    def hold_or_resume(self, hold):
        self.do(self.queue.hold() if hold else self.queue.resume())
        self.move("queued", "held") if hold else self.move("held", "queued")

    def move(self, old, new):
        self.state.update(dict.fromkeys(self.having(old), new))

    @precondition(lambda self: not self.run)
    @rule()
    def claim(self):
        self.gate = Gate()
        agent = agent_with(Script(then=lambda _: self.gate()), capabilities=[MessageQueueCapability(self.queue)])

        async def run():
            with capture_run_messages() as self.captured:
                await agent.run("go", message_history=self.history)

        self.run = self.loop.create_task(run())
        self.await_request()

    def await_request(self):
        self.do(self.gate.arrival())
        for index, id in enumerate(queued := self.having("queued")):
            if index and not self.mode[queued[0]] == self.mode[id] == "all":
                break
            self.state[id] = "claimed"

    @precondition(lambda self: self.run)
    @rule()
    def answer(self):
        self.delivered += [self.text[id] for id in self.having("claimed")]
        self.move("claimed", "delivered")
        answering, self.gate = self.gate, Gate()
        answering.open()
        self.await_request() if self.having("queued") else self.end()

    @precondition(lambda self: self.run)
    @rule()
    def fail(self):
        self.gate.result = RuntimeError("overloaded")
        self.gate.open()
        self.end()

    @precondition(lambda self: self.run)
    @rule()
    def cancel(self):
        self.run.cancel()
        self.end()

    def end(self):
        self.do(asyncio.wait_for(asyncio.gather(self.run, return_exceptions=True), 10))
        self.run, self.history = None, list(self.captured)
        self.move("claimed", "queued")

    @invariant()
    def each_message_is_in_one_place(self):
        assert {id: self.do(self.queue.get(id)).state for id in self.order} == self.state
        assert [m.content for m in self.do(self.queue.pending())] == [
            self.text[id] for id in self.having("queued", "held")
        ]
        if not self.run:
            words = " ".join(user_texts(self.history)).split()
            assert [word for word in words if word[1:].isdigit()] == self.delivered

    def teardown(self):
        if self.run:
            self.cancel()
        self.loop.close()


TestSteering = Steering.TestCase
TestSteering.settings = settings(max_examples=60, stateful_step_count=40)
