"""What ends an agent or its launcher is never blamed on the ranks."""

import contextlib
import os
import signal
import socket

import pytest
from support.project import BACKSTOP_SECONDS

from c10d_cts.fixtures.errors import HarnessError, HostLost
from c10d_cts.fixtures.launching import lookouts, talk
from c10d_cts.fixtures.launching.agent import Home
from c10d_cts.fixtures.launching.doorway import Doorway
from c10d_cts.fixtures.launching.hosts import Host
from c10d_cts.fixtures.launching.job import Job
from c10d_cts.fixtures.launching.remote_crew import RemoteCrew
from c10d_cts.fixtures.launching.seam import Exited, LaunchOptions, Order


@pytest.fixture
def pair():
    """Two agents' own ends, and pytest's ends of them."""
    with contextlib.closing(Doorway("secret", spans_hosts=False, time_scale=1)) as doorway:
        home = Home(["127.0.0.1"], doorway.port, "secret", 1)
        agents = [home.dial(talk.Greeting("", n, Host(f"host-{n}", {}))) for n in range(2)]
        guests = doorway.admit("", 2, BACKSTOP_SECONDS, lambda: [a.receive() for a in agents])
    yield agents, guests
    for channel in (*agents, *(guest.channel for guest in guests)):
        channel.socket.close()


def crew_of(guests, job=None):
    places = [[talk.Place(rank, 0, 1)] for rank in range(2)]
    return RemoteCrew(guests, places, Order(2, {}), LaunchOptions(), True, job)


def next_events(crew):
    while not (events := list(crew.events(BACKSTOP_SECONDS))):
        pass
    return events


@pytest.fixture
def job():
    with contextlib.closing(Job(["true"], os.environ)) as job:
        yield job


def test_a_killed_agent_of_torchrun_is_a_lost_host(pair):
    agents, guests = pair
    crew = crew_of(guests)
    agents[1].socket.close()
    with pytest.raises(HostLost, match=r"lost the host host-1: .*; it had rank 1"):
        next_events(crew)


def test_a_killed_agent_of_mpirun_is_no_crash(pair, job):
    agents, guests = pair
    crew = crew_of(guests, job)
    agents[1].socket.close()
    with pytest.raises(HarnessError, match="the agent on host-1 ended before its ranks"):
        next_events(crew)


def test_a_crash_stands_when_it_takes_the_agents_along(pair, job):
    agents, guests = pair
    crew = crew_of(guests, job)
    agents[0].send(talk.Events([(0, Exited(42))]))
    assert next_events(crew) == [(0, Exited(42))]
    agents[1].socket.close()
    assert next_events(crew) == [(1, Exited(-signal.SIGKILL))]


def test_the_roll_call_names_the_silent_host(pair):
    agents, guests = pair
    agents[0].send(talk.Present())
    with pytest.raises(HostLost, match="lost the host host-1: no answer"):
        lookouts.call_roll(guests, 0.2)


def test_a_reader_may_pause_for_ever_on_one_host(pair):
    agents, _ = pair
    assert agents[0].socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 0
