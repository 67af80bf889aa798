"""A loopback proxy whose connections can be cut."""

import asyncio


class Cable:
    def __init__(self, port=None):
        self.to = port
        self.loses_answers = False
        """While set, what the client says gets through, and the connection is cut as the answer comes."""
        self._ends = set()
        self._stalled = False

    async def open(self):
        self._server = await asyncio.get_running_loop().create_server(lambda: _End(self), "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def close(self):
        self._server.close()
        self.cut()

    def cut(self):
        for end in list(self._ends):
            end.transport.abort()

    def stall(self, stalled):
        """Pass nothing on, and tell neither side. What was sent meanwhile arrives late."""
        self._stalled = stalled
        for end in self._ends:
            end.flow()


class _End(asyncio.Protocol):
    def __init__(self, cable, client=None):
        self._cable, self._peer, self._faces_server = cable, client, client is not None

    def connection_made(self, transport):
        self.transport = transport
        self._cable._ends.add(self)
        self.flow()
        if not self._faces_server:
            self._connecting = asyncio.create_task(self._connect())

    async def _connect(self):
        loop = asyncio.get_running_loop()
        try:
            _, self._peer = await loop.create_connection(lambda: _End(self._cable, self), "127.0.0.1", self._cable.to)
        except OSError:
            self.transport.abort()
        else:
            self._peer.transport.close() if self.transport.is_closing() else self.flow()

    def flow(self):
        (self.transport.resume_reading if self._peer and not self._cable._stalled else self.transport.pause_reading)()

    def data_received(self, data):
        if self._faces_server and self._cable.loses_answers:
            self.transport.abort()
        elif not self._peer.transport.is_closing():
            self._peer.transport.write(data)

    def connection_lost(self, error):
        self._cable._ends.discard(self)
        if self._peer:
            self._peer.transport.close()
