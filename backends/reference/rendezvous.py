"""How the ranks of a group find each other.

Each rank listens, takes a number from the store and dials those who came before it. So nobody
polls the store or waits there for a late peer, and the store is not needed afterwards.
"""

import hmac
import secrets
import socket
from contextlib import ExitStack
from typing import NamedTuple

import torch.distributed as dist

from c10d_cts.backends import network_address
from c10d_cts.backends.reference.wire import Message, encode_header, fill, read_message

_TOKEN_BYTES = 16


class Door(NamedTuple):
    listener: socket.socket
    token: bytes
    """Only a reader of the store knows it. The listener itself is open to anyone."""

    async def identify(self, connection: socket.socket) -> int:
        """The rank that has dialled. Raises `OSError` for any other peer."""
        _send_at_once(connection)
        shown = bytearray(_TOKEN_BYTES)
        await fill(connection, memoryview(shown))
        if not hmac.compare_digest(shown, self.token):
            raise ConnectionRefusedError("not a rank of this group")
        return (await read_message(connection)).source


def meet(store: dist.Store, rank: int, size: int) -> tuple[Door, dict[int, socket.socket | None]]:
    """Return a door for the ranks yet to come, and a connection to each earlier one.

    The connection is `None` for a rank that has come and gone.
    """
    with ExitStack() as on_error:
        listener, address = _listen(size)
        on_error.enter_context(listener)
        door = Door(listener, secrets.token_bytes(_TOKEN_BYTES))

        # A group made again under the same name must not read the addresses of the last one.
        generation = store.add(f"generation/{rank}", 1)
        position = store.add(f"{generation}/arrivals", 1)
        store.set(f"{generation}/address/{position}", f"{rank} {door.token.hex()} {address}")

        connections: dict[int, socket.socket | None] = {}
        for earlier in range(1, position):
            peer, token, *where = store.get(f"{generation}/address/{earlier}").decode().split()
            connection = _dial(where, bytes.fromhex(token), rank)
            connections[int(peer)] = connection and on_error.enter_context(connection)
        on_error.pop_all()
    return door, connections


def _listen(size: int) -> tuple[socket.socket, str]:
    if network_address.spans_hosts():
        listener = network_address.listen()
        return listener, "{} {}".format(*listener.getsockname())
    name = f"c10d-reference-{secrets.token_hex(16)}"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_abstract(name))
    listener.listen(size)
    return listener, name


def _dial(where: list[str], token: bytes, rank: int) -> socket.socket | None:
    over_tcp = len(where) == 2
    connection = socket.socket(network_address.family() if over_tcp else socket.AF_UNIX)
    try:
        _send_at_once(connection)
        connection.connect((where[0], int(where[1])) if over_tcp else _abstract(where[0]))
        connection.sendall(token + encode_header(Message(rank, "hello")))
    except OSError:
        connection.close()
        return None
    return connection


def _send_at_once(connection: socket.socket) -> None:
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _abstract(name: str) -> str:
    """An address with no file behind it, so a killed rank leaves nothing."""
    return f"\0{name}"
