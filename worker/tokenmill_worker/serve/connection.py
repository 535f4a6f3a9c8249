"""A connection that is dropped once its client falls silent, so that such clients cannot use up the server's limit.

uvicorn times out only a connection that is idle after a reply. It waits for ever on one that sends no request, stops
in the middle of one, or does not read its reply.
"""

import asyncio

from uvicorn.protocols.http.zttp_impl import ZttpProtocol

SILENCE_SECONDS = 15


class Connection(ZttpProtocol):
    """Checks for progress at intervals, which costs a request less than a timer of its own would."""

    _body_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check_later()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # Headers do not count, so they must arrive whole in time. `--timeout` limits a slow body.
        if self.cycle and not self.cycle.response_started:
            self._body_bytes += len(data)
        super().data_received(data)

    def _check_later(self) -> None:
        self._timer = self.loop.call_later(SILENCE_SECONDS, self._check, self._progress())

    def _check(self, before: object) -> None:
        if self._progress() == before and not self._waits_for_server():
            # `close` would wait until the client had read the reply.
            self.transport.abort()
        else:
            self._check_later()

    def _progress(self) -> object:
        """Changes with each request, each piece of its body, and each piece of the reply that the client takes."""
        return self.cycle, self._body_bytes, self._waits_for_server(), self.transport.get_write_buffer_size()

    def _waits_for_server(self) -> bool:
        return bool(self.cycle) and not self.cycle.more_body and not self.cycle.response_started
