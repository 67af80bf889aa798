"""The webhook that replies go to. It checks each signature, and sometimes fails."""

import asyncio
import base64
import json

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

NAME = "desk"
SECRET = "whsec_" + base64.b64encode(b"the campaign's own signing secret").decode()


class Destination:
    def __init__(self, log, rng):
        self._log, self._rng = log, rng

    async def take(self, request):
        body = await request.read()
        try:
            Webhook(SECRET).verify(body, dict(request.headers))
        except WebhookVerificationError as error:
            self._log.add("trouble", kind="misreported", text=f"a reply's signature is wrong: {error}")
        (fault,) = self._rng.choices([None, "refuses", "hangs up"], [96, 2, 2])
        if fault:
            self._log.add("faults", kind=f"destination {fault}")
        if fault == "refuses":
            return web.Response(status=503)
        reply, worker = json.loads(body), request.match_info["worker"]
        self._log.add("replies", id=request.headers["webhook-id"], worker=worker, type=reply["type"], **reply["data"])
        await asyncio.sleep(0.01)  # Time for a kill, between having the reply and saying so.
        if fault and request.transport:
            request.transport.abort()
        return web.Response(status=204)
