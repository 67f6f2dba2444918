"""A relay to a port on loopback, which can hold a request back or be down."""

import socket
import threading
from contextlib import suppress


class SlowLink:
    def __init__(self, port):
        self.port, self.listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.is_down, self.mark = False, None
        self.is_holding, self.released = threading.Event(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self.listener.close()

    def hold_from(self, mark):
        """Holds back the bytes that have this in them, and all that follow on their connection."""
        self.mark = mark

    def release(self):
        self.released.set()

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                if self.is_down:
                    client.close()
                    continue
                target = socket.create_connection(("127.0.0.1", self.port))
                for ends in ((client, target), (target, client)):
                    threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def relay(self, source, sink):
        with suppress(OSError), sink:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(1 << 16):
                if self.mark and self.mark in chunk:
                    self.is_holding.set()
                    self.released.wait()
                sink.sendall(chunk)
