"""Ranks that will never end by themselves, each with a daemon that has left its session."""

import signal
import subprocess

import pytest


@pytest.mark.world(timeout=100_000)
def test_stuck(rank):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.run("sleep 100000 &", shell=True, start_new_session=True)
    rank.sync()
    if rank.index == 0:
        with open("doorbell", "w") as doorbell:
            print("stuck", file=doorbell)
    rank.wait_for("never")


def test_afterwards(rank):
    rank.sync()
