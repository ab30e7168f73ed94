"""Where a rank listens for its peers."""

from __future__ import annotations

import os
import socket

HOST_ADDRESS = "C10D_CTS_HOST_ADDRESS"
"""Set in ranks whose world spans hosts: the address at which the other hosts reach this one."""
LOOPBACK = "127.0.0.1"


def spans_hosts() -> bool:
    return HOST_ADDRESS in os.environ


def own_address() -> str:
    return os.environ.get(HOST_ADDRESS, LOOPBACK)


def listen() -> socket.socket:
    """On a port that the kernel picks."""
    return socket.create_server((own_address(), 0), family=family(), backlog=socket.SOMAXCONN)


def family() -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in own_address() else socket.AF_INET
