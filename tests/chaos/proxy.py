"""A TCP proxy before Redis that can cut connections, also between a request and its reply."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port: int) -> None:
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self._open: set[socket.socket] = set()
        self._replies_to_lose = threading.Semaphore(0)
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_all(self) -> None:
        _cut(*self._open.copy())

    def lose_replies(self, count: int) -> None:
        """Redis carries these requests out, and their senders never hear of it."""
        self._replies_to_lose.release(count)

    def close(self) -> None:
        _cut(self._listener)
        self._listener.close()
        self.drop_all()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            self._open.add(client)
            requests = threading.Thread(target=self._copy, args=(client, server, False), daemon=True)
            requests.start()
            self._copy(server, client, True)
            requests.join()
            self._open.remove(client)

    def _copy(self, source: socket.socket, target: socket.socket, replies: bool) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and not (replies and self._replies_to_lose.acquire(blocking=False)):
                target.sendall(data)
        _cut(source, target)


def _cut(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
