"""How fast the host is just now at what a CPU backend does, measured without any backend.

The ranks pass a buffer round a ring of loopback sockets, from a second thread, and add it up. That
pays for wake-ups across cores, the kernel's copies and memory, whose cost drifts on a shared host.
"""

from __future__ import annotations

import functools
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import torch

from c10d_cts.backends.accelerator import Accelerator
from c10d_cts.backends.network_address import LOOPBACK, spans_hosts
from c10d_cts.fixtures.worker.rank import Rank

_MOST_BYTES = 16 << 20


class _Ring:
    def __init__(self, rank: Rank) -> None:
        with socket.create_server((LOOPBACK, 0)) as listener:
            ports = rank.sync(listener.getsockname()[1])
            following = rank.index if spans_hosts() else (rank.index + 1) % rank.world_size
            self._outward = socket.create_connection((LOOPBACK, ports[following]))
            self._inward, _ = listener.accept()
        self._outward.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sender = ThreadPoolExecutor(1)

    def turn(self, outgoing: bytearray, incoming: bytearray) -> None:
        sent = self._sender.submit(self._outward.sendall, outgoing)
        rest = memoryview(incoming)
        while rest:
            received = self._inward.recv_into(rest)
            if not received:
                raise ConnectionError("a rank has left the ring")
            rest = rest[received:]
        sent.result()


_ring = functools.cache(_Ring)


def seconds(rank: Rank, size: int, turns: int) -> float:
    """For one turn with so many bytes. 0 on real devices, whose speed this says nothing about."""
    if not Accelerator(rank.device).runs_on_host:
        return 0
    ring = _ring(rank)
    buffers = [bytearray(min(max(1, size), _MOST_BYTES)) for _ in range(2)]
    total, part = (torch.frombuffer(each, dtype=torch.uint8) for each in buffers)
    for _ in range(2):
        ring.turn(*buffers)
    began = time.perf_counter()
    for _ in range(turns):
        ring.turn(*buffers)
        total += part
    return (time.perf_counter() - began) / turns
