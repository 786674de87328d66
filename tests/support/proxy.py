"""A TCP proxy that the test owns, to cut or stall the link between one process and a server."""

import socket
import threading
from contextlib import suppress

from tests.support.servers import free_port


class Proxy:
    def __init__(self, server_port):
        self.port = free_port()
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=512)
        self._links = set()
        self._is_cut = False
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        _hang_up(self._listener)

    def cut(self):
        """Drop every connection, and each new one."""
        self._is_cut = True
        for link in list(self._links):
            _hang_up(link)
        self._flowing.set()

    def stall(self):
        """Hold every byte back, as a network that has gone silent. They are delivered after `mend`."""
        self._flowing.clear()

    def mend(self):
        self._is_cut = False
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._server_port)) as server:
            self._links |= {client, server}
            if not self._is_cut:
                back = threading.Thread(target=self._pump, args=(server, client), daemon=True)
                back.start()
                self._pump(client, server)
                back.join()
            self._links -= {client, server}

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self._flowing.wait()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def _hang_up(link):
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)
    link.close()
