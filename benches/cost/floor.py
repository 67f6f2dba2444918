"""The least CPU in which any server could send an event to a watcher: the system calls of plain sockets."""

import selectors
import socket
import time
from concurrent.futures import ThreadPoolExecutor


def drain(ends: list[socket.socket], total: int) -> None:
    buffer, selector = bytearray(1 << 20), selectors.DefaultSelector()
    for end in ends:
        selector.register(end, selectors.EVENT_READ, end)
    while total:
        total -= sum(key.data.recv_into(buffer) for key, _ in selector.select())


def send_micros(connections: int, events_in_a_send: int, event_bytes: int, rounds: int) -> float:
    """For each event. Nothing is framed or encrypted, and a round is read whole before the next is sent."""
    with socket.create_server(("127.0.0.1", 0), backlog=connections) as listener, ThreadPoolExecutor(1) as reader:
        far = [socket.create_connection(listener.getsockname()) for _ in range(connections)]
        near = [listener.accept()[0] for _ in far]
        for end in near:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        payload, seconds = bytes(events_in_a_send * event_bytes), 0.0
        for _ in range(rounds):
            read, before = reader.submit(drain, far, connections * len(payload)), time.thread_time()
            for end in near:
                end.sendall(payload)
            seconds += time.thread_time() - before
            read.result()
        for end in near + far:
            end.close()
    return seconds * 1e6 / (rounds * connections * events_in_a_send)
