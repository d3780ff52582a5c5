"""Noticing that another rank has died, and ending this one even from inside a collective.

NCCL does not reliably notice a lost rank. So each rank keeps an idle TCP connection to rank 0, which the kernel closes
or probes.
"""

import os
import selectors
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from dsvideo.distributed.launchers import Place

Gather = Callable[[Any], list[Any]]
Peers = dict[socket.socket, str]  # each connection, and the name of the rank at its other end


class Lifeline:
    """An idle connection from each rank to rank 0, which shows at once when a rank has died.

    NCCL leaves the survivors in a collective until it times out. The kernel closes and probes these connections,
    so a rank that is only busy is never taken for dead.
    """

    PROBE_SECONDS, PROBES = 10, 5  # A host that is silent for a minute is gone.
    GRACE_SECONDS = 15.0  # A rank gets this long to end by itself, perhaps with a better message.

    def __init__(self, place: Place, gather: Gather, interface: str | None) -> None:
        self.armed = False  # Ranks that have no more work together may end in any order.
        self._place = place
        self._news = ""
        self._lost = threading.Event()
        self._peers = _accept_all(place, gather, interface) if place.rank == 0 else _call_first(place, gather)
        for peer in self._peers:
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, self.PROBE_SECONDS)
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, self.PROBE_SECONDS)
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, self.PROBES)
        threading.Thread(target=self._watch, daemon=True).start()

    def news(self) -> str:
        """Which rank is lost, or "". Waits a moment, because a collective may have noticed first."""
        self._lost.wait(2)
        return self._news

    def _watch(self) -> None:
        self._news = self._wait_for_loss()
        self._lost.set()
        for peer in self._peers:  # Rank 0 passes the news on.
            with suppress(OSError):
                peer.sendall(self._news.encode())
        while True:
            time.sleep(self.GRACE_SECONDS)
            if self.armed:
                abandon(self._place, self._news)

    def _wait_for_loss(self) -> str:
        """A connection becomes readable when it breaks, or when rank 0 reports that another one has."""
        with selectors.DefaultSelector() as selector:
            for peer in self._peers:
                selector.register(peer, selectors.EVENT_READ, peer)
            readable, _ = selector.select()[0]
        report = ""
        with suppress(OSError):
            report = readable.data.recv(1024).decode()
        return report or (
            f"{self._peers[readable.data]} has died or cannot be reached. Look for its error, or for a lack of "
            "memory there. The same command continues a run from its last checkpoint."
        )


def abandon(place: Place, error: str) -> None:
    """End a process whose main thread is stuck inside a library."""
    if place.local_rank:
        time.sleep(3)  # Launchers kill every rank when one fails, so let the host's first rank report alone.
    with suppress(OSError):
        print(f"error: {error}", file=sys.stderr, flush=True)
    os._exit(2)


def _accept_all(place: Place, gather: Gather, interface: str | None) -> Peers:
    family, host = socket.AF_INET, "127.0.0.1"
    if interface:
        entry = psutil.net_if_addrs()[interface][0]
        family, host = entry.family, entry.address
    peers = {}
    with socket.create_server((host, 0), family=family, backlog=place.size) as server:
        names = [name for name, _ in gather([_name(place), server.getsockname()[:2]])]
        for _ in range(place.size - 1):
            peer, _ = server.accept()
            rank = int.from_bytes(peer.recv(4, socket.MSG_WAITALL))
            peers[peer] = names[rank]
    return peers


def _call_first(place: Place, gather: Gather) -> Peers:
    name, (host, port) = gather([_name(place), None])[0]
    peer = socket.create_connection((host, port))
    peer.sendall(place.rank.to_bytes(4))
    return {peer: name}


def _name(place: Place) -> str:
    return f"Rank {place.rank} on {socket.gethostname()}"
