"""A TCP proxy in front of a server, to stage outages without touching the server."""

import socket
import threading
from contextlib import suppress

from tests.support.servers import address_of


class Proxy:
    def __init__(self, url):
        self._target = address_of(url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._port = self._listener.getsockname()[1]
        self._sockets = set()
        self._vanished = set()
        self._refusing = False
        self.refused = 0
        self._flowing = threading.Event()
        self._flowing.set()
        self.url = url.replace("{}:{}".format(*self._target), f"127.0.0.1:{self._port}")
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.down()
        self._flowing.set()
        self._end(self._listener)

    def point_at(self, url):
        """For new connections, as in a failover."""
        self._target = address_of(url)

    def cut(self):
        for each in self._sockets.copy():
            self._end(each)

    def down(self):
        self._refusing = True
        self.cut()

    def silence(self):
        self._flowing.clear()

    def vanish(self):
        """The open connections pass nothing any more, and new ones work."""
        self._vanished |= self._sockets

    def up(self):
        self._refusing = False
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._refusing:
                    client.close()
                    self.refused += 1
                    continue
                server = socket.create_connection(self._target)
                self._sockets |= {client, server}
                for pair in ((client, server), (server, client)):
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**16):
                self._flowing.wait()
                if source not in self._vanished:
                    sink.sendall(data)
        self._end(source)
        self._end(sink)

    def _end(self, each):
        self._sockets.discard(each)
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
