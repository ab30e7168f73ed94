"""The control channel unpickles nothing from a peer that lacks the secret."""

import contextlib
import itertools
import os
import pickle
import select
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.project import BACKSTOP_SECONDS

from c10d_cts.fixtures.launching.agent import Home
from c10d_cts.fixtures.launching.channel import Channel, WrongSecret
from c10d_cts.fixtures.launching.doorway import Absent, Doorway
from c10d_cts.fixtures.launching.hosts import Host, differences, spread
from c10d_cts.fixtures.launching.talk import Greeting

SECRET = "the secret of this run"
GREETING = Greeting("ticket", 0, Host("somewhere", {}))


class Telltale:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def sockets(closing):
    def connected_pair():
        listener = closing(socket.create_server(("127.0.0.1", 0)))
        near = closing(socket.create_connection(listener.getsockname()))
        return near, closing(listener.accept()[0])

    return connected_pair


def messages_of(channel, patience=BACKSTOP_SECONDS):
    while any(select.select([channel], [channel] if channel.backlog else [], [], patience)):
        channel.flush()
        yield from channel.receive()
    raise TimeoutError


def shake_hands(*channels):
    for channel in channels:
        with pytest.raises(TimeoutError):
            next(messages_of(channel, 0.01))


def test_large_messages_arrive_in_order(sockets):
    near, far = sockets()
    sender, receiver = Channel(near, SECRET, True, 1), Channel(far, SECRET, False, 1)
    messages = [b"x" * 5_000_000, "small", b""]
    for message in messages:
        sender.send(message)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(next, messages_of(sender))
        assert list(itertools.islice(messages_of(receiver), 3)) == messages
        receiver.send("thanks")
        assert answer.result() == "thanks"


@pytest.mark.parametrize("dialled", [True, False], ids=["by-an-agent", "by-pytest"])
def test_nothing_is_unpickled_under_another_secret(sockets, tmp_path, dialled):
    near, far = sockets()
    ours, theirs = Channel(near, SECRET, dialled, 1), Channel(far, "a guess", not dialled, 1)
    theirs.send(Telltale(tmp_path / "unpickled"))
    shake_hands(theirs)
    with pytest.raises(WrongSecret):
        next(messages_of(ours))
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("change", ["replay", "flip"])
def test_a_message_that_is_replayed_or_altered_on_its_way_is_refused(sockets, change):
    (near, tap_in), (tap_out, far) = sockets(), sockets()
    sender, receiver = Channel(near, SECRET, True, 1), Channel(far, SECRET, False, 1)
    tap_out.sendall(tap_in.recv(4096))
    tap_in.sendall(tap_out.recv(4096))
    shake_hands(sender)
    sender.send("first")
    seen = tap_in.recv(4096)
    assert SECRET.encode() not in seen
    if change == "replay":
        tap_out.sendall(seen)
        assert next(messages_of(receiver)) == "first"
    tap_out.sendall(seen if change == "replay" else seen.replace(b"first", b"forst"))
    with pytest.raises(WrongSecret):
        next(messages_of(receiver))


def test_strangers_do_not_keep_an_agent_out(closing, tmp_path):
    doorway = closing(contextlib.closing(Doorway(SECRET, spans_hosts=False, time_scale=1)))
    body = pickle.dumps(Telltale(tmp_path / "unpickled"))
    for said in (
        b"",
        b"GET / HTTP/1.0\r\n\r\n" * 9,
        bytes(32) + struct.pack("!Q", len(body)) + body,
    ):
        closing(socket.create_connection(("127.0.0.1", doorway.port))).sendall(said)
    agent = Home(["127.0.0.1"], doorway.port, SECRET, 1).dial(GREETING)
    closing(agent.socket)
    (guest,) = doorway.admit("ticket", 1, BACKSTOP_SECONDS, agent.receive)
    closing(guest.channel.socket)
    assert guest.greeting == GREETING
    assert not (tmp_path / "unpickled").exists()


def test_an_agent_that_never_comes_is_counted(closing):
    doorway = closing(contextlib.closing(Doorway(SECRET, spans_hosts=False, time_scale=1)))
    with pytest.raises(Absent, match="0 of 2 had arrived"):
        doorway.admit("ticket", 2, 0.01, lambda: None)


@pytest.mark.parametrize("part", ["torch", "c10d-cts", "Python"])
def test_a_host_that_differs_is_named(part):
    here = Host.this()
    odd = Host("odd-one", {**here.versions, part: "0.0"})
    assert differences([here, here]) == ""
    assert differences([here, odd]).startswith(f"odd-one has {part} 0.0, but {here.name} has ")


@pytest.mark.parametrize(
    ("size", "hosts", "counts"), [(1, 3, [1]), (2, 3, [1, 1]), (3, 2, [2, 1]), (8, 3, [3, 3, 2])]
)
def test_ranks_are_spread_in_blocks(size, hosts, counts):
    assert spread(size, hosts) == counts
