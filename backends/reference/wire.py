"""Messages, and how they cross a socket: a length, a JSON header, then raw bytes.

This is not the harness's framing. These sockets are TCP, so nothing on them may be unpickled, and a
tensor is read straight into its own memory, where asyncio's streams would copy it.
"""

import asyncio
import json
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from c10d_cts.backends.network_address import own_address

_HEADER_LENGTH = struct.Struct("!I")
_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}


@dataclass(frozen=True, eq=False)
class Message:
    """Plain `fields` and flat, contiguous host `tensors`, sent by rank `source`."""

    source: int
    channel: str
    fields: dict[str, Any] = field(default_factory=dict)
    tensors: Sequence[torch.Tensor] = ()


def place(device: int | None) -> str:
    """Tells one of this rank's devices from that of the same index on another host."""
    return f"device {device} of {own_address()}"


def describe(count: int, dtype: torch.dtype) -> str:
    """Name an amount of data, so that two ranks can compare it and an error can quote it."""
    return f"{count} elements of {dtype}"


def encode_header(message: Message) -> bytes:
    contents = [(tensor.numel(), str(tensor.dtype)) for tensor in message.tensors]
    header = json.dumps([message.source, message.channel, message.fields, contents]).encode()
    return _HEADER_LENGTH.pack(len(header)) + header


async def write_message(connection: socket.socket, message: Message) -> None:
    loop = asyncio.get_running_loop()
    await loop.sock_sendall(connection, encode_header(message))
    for tensor in message.tensors:
        if tensor.numel():
            await loop.sock_sendall(connection, _bytes_of(tensor))


async def read_message(connection: socket.socket) -> Message:
    """Read one message. Raises `OSError` once the other end has closed."""
    prefix = bytearray(_HEADER_LENGTH.size)
    await fill(connection, memoryview(prefix))
    header = bytearray(_HEADER_LENGTH.unpack(prefix)[0])
    await fill(connection, memoryview(header))
    source, channel, fields, contents = json.loads(header)
    tensors = [torch.empty(count, dtype=_DTYPES[dtype]) for count, dtype in contents]
    for tensor in tensors:
        if tensor.numel():
            await fill(connection, _bytes_of(tensor))
    return Message(source, channel, fields, tensors)


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.view(torch.uint8).numpy().data


async def fill(connection: socket.socket, buffer: memoryview) -> None:
    loop = asyncio.get_running_loop()
    while buffer:
        count = await loop.sock_recv_into(connection, buffer)
        if count == 0:
            raise ConnectionResetError("the peer closed its connection")
        buffer = buffer[count:]
