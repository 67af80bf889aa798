import pytest

from midrun.delivery import injection
from midrun.delivery.capability import Deliverer
from midrun.queue.lease import Lease
from tests.campaign.run import campaign


async def test_no_promise_breaks(store_url):
    counts, broken = await campaign(store_url, range(6))
    assert broken == []
    faults = ["interrupts", "cancels", "edits", "model errors", "compactions", "approvals", "crashes", "freezes"]
    assert counts["messages"] == 600 and all(counts[fault] for fault in faults)


def acknowledge_on_sending(monkeypatch):
    send = Deliverer.before_model_request

    async def eager(self, ctx, request_context):
        await send(self, ctx, request_context)
        await self._feed.step(ctx.messages, self._placed, {})
        return request_context

    monkeypatch.setattr(Deliverer, "before_model_request", eager)


def recognise_no_id(monkeypatch):
    monkeypatch.setattr(injection, "ids_of", lambda part: [])


def skip_the_lease_check(monkeypatch):
    monkeypatch.setattr(Lease, "check", lambda self, header: None)


@pytest.mark.parametrize(
    ("mutation", "symptoms"),
    [(acknowledge_on_sending, ("receipt",)), (recognise_no_id, ("once",)), (skip_the_lease_check, ("lost", "once"))],
)
async def test_it_catches_a_broken_safeguard(monkeypatch, mutation, symptoms):
    mutation(monkeypatch)
    # Two readers can also wedge a session. That is not the symptom sought, so such an episode is left behind.
    _, broken = await campaign(None, range(40), at_once=2, until_broken=symptoms, patience=10)
    assert any(breach.startswith(symptoms) for breach in broken)
