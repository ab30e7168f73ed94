"""The one algorithm behind every collective: each rank sends each rank one message.

That is wasteful, but every rank hears from every other, so none can miss a mismatch, a dead peer
or a late one.
"""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from c10d_cts.backends.reference.network import Network
from c10d_cts.backends.reference.wire import Message, describe, place


@dataclass(frozen=True)
class Step:
    """What a collective does with one tensor. A coalesced collective has several steps.

    Pieces are flat host tensors, one for each rank in rank order, this rank included. They are
    empty where there is nothing to say.
    """

    agreed: str  # what must be the same on every rank
    dtype: torch.dtype
    outgoing: Callable[[], Sequence[torch.Tensor]]
    incoming_counts: Sequence[int]
    finish: Callable[[list[torch.Tensor]], None]


class Communicator:
    """A sequence of collectives, run one at a time. Ranks meet if their `number`s are equal."""

    def __init__(self, network: Network, number: int) -> None:
        self.number = number
        self.turn = asyncio.Lock()  # first come, first served
        self._network = network
        self._rounds = itertools.count()

    async def introduce(self, device: int | None) -> list[str]:
        """Wait for every rank to make this communicator, and return the place of each."""
        hello = Message(self._network.rank, f"{self.number}/hello", {"place": place(device)})
        answers = await self._exchange([hello] * self._network.size)
        return [answer.fields["place"] for answer in answers]

    async def run(self, name: str, steps: Sequence[Step]) -> None:
        """Perform one collective. The caller holds `turn`."""
        channel = f"{self.number}/{next(self._rounds)}"
        call = f"{name}({'; '.join(step.agreed for step in steps)})"
        outgoing = [step.outgoing() for step in steps]
        sent = [
            Message(
                self._network.rank,
                channel,
                {
                    "call": call,
                    "expects": [describe(step.incoming_counts[peer], step.dtype) for step in steps],
                },
                [pieces[peer] for pieces in outgoing],
            )
            for peer in range(self._network.size)
        ]
        received = await self._exchange(sent)
        for ours, theirs in zip(sent, received, strict=True):
            self.check_agreement(ours, theirs)
        for index, step in enumerate(steps):
            step.finish([message.tensors[index] for message in received])

    def check_agreement(self, ours: Message, theirs: Message) -> None:
        """Compare the two messages that crossed between this rank and one peer."""
        if ours.fields["call"] != theirs.fields["call"]:
            raise ValueError(
                f"mismatched collectives: rank {ours.source} called {ours.fields['call']}, "
                f"but rank {theirs.source} called {theirs.fields['call']}"
            )
        for sender, receiver in (ours, theirs), (theirs, ours):
            gives = [describe(piece.numel(), piece.dtype) for piece in sender.tensors]
            if gives != receiver.fields["expects"]:
                raise ValueError(
                    f"mismatched sizes: rank {sender.source} sends {', '.join(gives)}, but "
                    f"rank {receiver.source} expects {', '.join(receiver.fields['expects'])}"
                )

    async def _exchange(self, messages: Sequence[Message]) -> list[Message]:
        network = self._network
        writes = [network.send(peer, message) for peer, message in enumerate(messages)]
        reads = [network.receive(each.channel, [peer]) for peer, each in enumerate(messages)]
        await asyncio.gather(*writes, *reads)
        return [read.result() for read in reads]
