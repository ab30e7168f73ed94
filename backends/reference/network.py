"""Ordered delivery of messages between the ranks of one group.

Apart from the constructor, everything here runs on the group's progress thread.
"""

import asyncio
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

import torch.distributed as dist

from c10d_cts.backends.reference import rendezvous
from c10d_cts.backends.reference.wire import Message, read_message, write_message


@dataclass(frozen=True, eq=False)
class _Receive:
    channel: str
    sources: Collection[int]
    accepts: Callable[[Message], bool]
    result: asyncio.Future[Message]

    def matches(self, message: Message) -> bool:
        return (
            message.channel == self.channel
            and message.source in self.sources
            and self.accepts(message)
        )


class Network:
    """A connection to every peer, and the messages that have yet to meet their receives."""

    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        self.rank = rank
        self.size = size
        self.peers = [peer for peer in range(size) if peer != rank]
        self._door, earlier = rendezvous.meet(store, rank, size)
        self._dialled = {peer: link for peer, link in earlier.items() if link is not None}
        self._sockets = [self._door.listener, *self._dialled.values()]
        self._gone = earlier.keys() - self._dialled.keys()
        self._outboxes: dict[int, asyncio.Queue[tuple[Message, asyncio.Future[None]]]] = {
            peer: asyncio.Queue() for peer in self.peers
        }
        self._unclaimed: list[Message] = []
        self._receives: list[_Receive] = []

    def send(self, peer: int, message: Message) -> asyncio.Future[None]:
        """Queue a message. Once the result is set, it arrives even if this process ends."""
        written: asyncio.Future[None] = asyncio.Future()
        if peer == self.rank:
            self._deliver(message)
            written.set_result(None)
        elif peer in self._gone:
            written.set_exception(_gone_error([peer]))
        else:
            self._outboxes[peer].put_nowait((message, written))
        return written

    def receive(
        self,
        channel: str,
        sources: Collection[int],
        accepts: Callable[[Message], bool] = lambda _: True,
    ) -> asyncio.Future[Message]:
        """Claim the oldest message that fits. Fails when all of `sources` are gone."""
        receive = _Receive(channel, sources, accepts, asyncio.Future())
        message = next(filter(receive.matches, self._unclaimed), None)
        if message is not None:
            self._unclaimed.remove(message)
            receive.result.set_result(message)
        elif self._gone.issuperset(sources):
            receive.result.set_exception(_gone_error(sources))
        else:
            self._receives.append(receive)
        return receive.result

    def awaited_ranks(self) -> list[int]:
        return sorted({source for receive in self._receives for source in receive.sources})

    async def serve(self) -> None:
        """Move messages, and let in the ranks that come later, until cancelled."""
        loop = asyncio.get_running_loop()
        for each in self._sockets:
            each.setblocking(False)
        links = {loop.create_task(self._serve_link(*link)) for link in self._dialled.items()}
        arrival = loop.create_task(loop.sock_accept(self._door.listener))
        while True:
            done, _ = await asyncio.wait({arrival, *links}, return_when=asyncio.FIRST_COMPLETED)
            for link in links & done:
                links.remove(link)
                link.result()
            if arrival.done():
                connection, _ = arrival.result()
                self._sockets.append(connection)
                links.add(loop.create_task(self._admit(connection)))
                arrival = loop.create_task(loop.sock_accept(self._door.listener))

    def close(self) -> None:
        for each in self._sockets:
            # Unlike close, shutdown reaches the peer even if a forked child holds the socket.
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        self._unclaimed.clear()
        self._receives.clear()
        self._outboxes.clear()

    async def _admit(self, connection: socket.socket) -> None:
        try:
            peer = await self._door.identify(connection)
        except OSError:
            connection.close()
        else:
            await self._serve_link(peer, connection)

    async def _serve_link(self, peer: int, connection: socket.socket) -> None:
        await asyncio.gather(self._read_from(peer, connection), self._write_to(peer, connection))

    async def _read_from(self, peer: int, connection: socket.socket) -> None:
        with suppress(OSError):
            while True:
                self._deliver(await read_message(connection))
        self._gone.add(peer)
        for receive in [each for each in self._receives if self._gone.issuperset(each.sources)]:
            self._receives.remove(receive)
            if not receive.result.cancelled():
                receive.result.set_exception(_gone_error(receive.sources))

    async def _write_to(self, peer: int, connection: socket.socket) -> None:
        while True:
            await _write_one(peer, connection, *await self._outboxes[peer].get())

    def _deliver(self, message: Message) -> None:
        receive = next((each for each in self._receives if each.matches(message)), None)
        if receive is None:
            self._unclaimed.append(message)
            return
        self._receives.remove(receive)
        if not receive.result.cancelled():
            receive.result.set_result(message)


async def _write_one(
    peer: int, connection: socket.socket, message: Message, written: asyncio.Future[None]
) -> None:
    try:
        await write_message(connection, message)
    except OSError:
        if not written.cancelled():
            written.set_exception(_gone_error([peer]))
    else:
        if not written.cancelled():
            written.set_result(None)


def _gone_error(ranks: Collection[int]) -> Exception:
    return ConnectionError(
        f"lost the connection to group ranks {sorted(ranks)}, "
        "which died, timed out, or aborted or destroyed the group"
    )
