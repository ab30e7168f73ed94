"""Only the first host has this file."""

import os
import socket


def whereabouts(rank):
    return [socket.gethostname(), rank.seat.local_rank, os.path.exists(__file__)]
