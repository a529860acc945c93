"""Add up squares, with a share on each node of the Ray cluster that node.sh has started."""

from __future__ import annotations

import os
import socket

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy


def add_squares(numbers: range) -> tuple[str, int]:
    return socket.gethostname(), sum(n * n for n in numbers)


def main() -> None:
    ray.init()
    nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
    # The tasks wait for this group, and so until every node has joined.
    group = ray.util.placement_group([{"CPU": 1}] * nodes, strategy="STRICT_SPREAD")
    tasks = [
        ray.remote(add_squares)
        .options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, node))
        .remote(range(node, 1000, nodes))
        for node in range(nodes)
    ]
    hosts, sums = zip(*ray.get(tasks))
    print(f"{sum(sums)} from {len(set(hosts))} nodes")


if __name__ == "__main__":
    main()
