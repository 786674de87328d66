"""A proxy for the S3 server that counts requests, and can delay each one.

The tests' proxy takes a thread and a new connection for each request, so under load it would be the bottleneck.
"""

import asyncio
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

METHODS = ("PUT", "GET", "LIST", "HEAD", "POST", "DELETE")
_SPAWN = multiprocessing.get_context("spawn")


class S3Link:
    def __init__(self, server_port: int) -> None:
        self._server_port = server_port
        self._delay = _SPAWN.RawValue("d")
        self._counts = _SPAWN.RawArray("q", len(METHODS))

    def delay(self, seconds: float) -> None:
        """Delay each request once, even one whose `Expect: 100-continue` would cost two round trips on a network."""
        self._delay.value = seconds

    def counts(self) -> dict[str, int]:
        return dict(zip(METHODS, self._counts, strict=True))

    @contextmanager
    def opened(self) -> Iterator[str]:
        """Yields the proxy's endpoint. It runs in its own process, so that it never waits for the client's threads."""
        with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
            process = _SPAWN.Process(target=self._run, args=(listener,), daemon=True)
            process.start()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                process.kill()
                process.join()

    def _run(self, listener: socket.socket) -> None:
        async def serve() -> None:
            await (await asyncio.start_server(self._join, sock=listener, backlog=4096)).serve_forever()

        with suppress(KeyboardInterrupt):
            asyncio.run(serve())

    async def _join(self, requests: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            replies, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
            await asyncio.gather(self._pump(requests, to_server), self._pump(replies, to_client))

    async def _pump(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        try:
            while data := await source.read(1 << 16):
                if method := _method(data):
                    self._counts[METHODS.index(method)] += 1
                    await asyncio.sleep(self._delay.value)
                sink.write(data)
        finally:
            sink.close()


def _method(data: bytes) -> str | None:
    """The method of the request that these bytes begin. Clients wait for each reply, so none begins mid-chunk."""
    line = data[:4096].partition(b"\r\n")[0].decode("latin-1")
    method = line.partition(" /")[0]
    if method not in METHODS or not line.endswith(" HTTP/1.1"):
        return None
    return "LIST" if "list-type=" in line else method
