"""The body with no harness: forked processes, told when to run it and answering with a byte."""

import json
import os
import socket
import sys
import time

import torch.distributed as dist
from body import COUNT, WORLD_SIZE, all_reduce_once


def serve(index: int, listener: socket.socket, parent: socket.socket) -> None:
    store = dist.TCPStore(
        *listener.getsockname(),
        is_master=index == 0,
        wait_for_workers=False,
        master_listen_fd=listener.fileno() if index == 0 else None,
    )
    dist.init_process_group("gloo", store=store, rank=index, world_size=WORLD_SIZE)
    while parent.recv(1):
        all_reduce_once()
        parent.send(b".")


def start() -> dict[int, socket.socket]:
    ranks = {}
    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        for index in range(WORLD_SIZE):
            ours, theirs = socket.socketpair()
            if (pid := os.fork()) == 0:
                serve(index, listener, theirs)
                os._exit(0)
            theirs.close()
            ranks[pid] = ours
    return ranks


def stop(ranks: dict[int, socket.socket]) -> None:
    for pid in ranks:
        os.kill(pid, 9)
    for pid, channel in ranks.items():
        os.waitpid(pid, 0)
        channel.close()


def main(fresh: bool) -> None:
    ends, ranks = [], {}
    for _ in range(COUNT):
        ranks = ranks or start()
        for channel in ranks.values():
            channel.send(b".")
        assert all(channel.recv(1) for channel in ranks.values())
        if fresh:
            stop(ranks)
            ranks = {}
        ends.append(time.monotonic())
    stop(ranks)
    with open(os.environ["BENCH_RESULTS"], "w") as file:
        json.dump({"ends": ends}, file)


if __name__ == "__main__":
    main(fresh=sys.argv[1] == "fresh")
