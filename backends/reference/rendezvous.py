"""How the ranks of a group find each other.

Each rank listens, takes a number from the store and dials those who came before it. So nobody
polls the store or waits there for a late peer, and the store is not needed afterwards.
"""

import os
import socket
import struct
import uuid
from contextlib import ExitStack

import torch.distributed as dist

from c10d_cts.backends.reference.wire import Message, encode_header

_PEER_CREDENTIALS = struct.Struct("iII")


def meet(
    store: dist.Store, rank: int, size: int
) -> tuple[socket.socket, dict[int, socket.socket | None]]:
    """Return a listener for the ranks yet to come, and a connection to each earlier one.

    The connection is `None` for a rank that has come and gone.
    """
    with ExitStack() as on_error:
        listener = on_error.enter_context(socket.socket(socket.AF_UNIX))
        name = f"c10d-reference-{uuid.uuid4().hex}"
        listener.bind(_abstract(name))
        listener.listen(size)

        # A group made again under the same name must not read the addresses of the last one.
        generation = store.add(f"generation/{rank}", 1)
        position = store.add(f"{generation}/arrivals", 1)
        store.set(f"{generation}/address/{position}", f"{rank} {name}")

        connections: dict[int, socket.socket | None] = {}
        for earlier in range(1, position):
            peer, peer_name = store.get(f"{generation}/address/{earlier}").decode().split()
            connection = _dial(peer_name, rank)
            connections[int(peer)] = connection and on_error.enter_context(connection)
        on_error.pop_all()
    return listener, connections


def is_same_user(connection: socket.socket) -> bool:
    """An abstract socket has no file permissions to keep other users out."""
    credentials = connection.getsockopt(
        socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size
    )
    _, user, _ = _PEER_CREDENTIALS.unpack(credentials)
    return bool(user == os.geteuid())


def _dial(name: str, rank: int) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(_abstract(name))
        connection.sendall(encode_header(Message(rank, "hello")))
    except OSError:
        connection.close()
        return None
    return connection


def _abstract(name: str) -> str:
    """An address with no file behind it, so a killed rank leaves nothing."""
    return f"\0{name}"
