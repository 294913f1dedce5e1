"""Tells systemd how the node is doing. Without systemd, it tells no one."""

import os
import socket
from contextlib import suppress


def notify(*states: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)
            channel.sendto("\n".join(states).encode(), "\0" + address[1:] if address[0] == "@" else address)


def watchdog_seconds() -> float:
    """How often the node looks at its own health."""
    return min(int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6 / 3 or 5, 5)
