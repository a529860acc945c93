"""Repeat a run of fedavg.py in one plain loop, and compare the two final models.

    python3 reference.py MODEL LOG...

The workers' logs say which clients trained in each round, with which seeds. Set the variables that
the run had. The exit code is 1 if any weight differs by more than TOLERANCE.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

import fashion
import fedavg
import safetensors.torch
import torch

TOLERANCE = 1e-6


def schedule(logs: list[str]) -> list[list[tuple[int, int, int]]]:
    """Return each round's client, number of clients and seed, in client order."""
    text = "".join(Path(log).read_text(errors="replace") for log in logs)
    lines = re.findall(r"round (\d+) client (\d+)/(\d+) seed (\d+)", text)
    rounds: dict[int, set[tuple[int, int, int]]] = {}
    for number, client, clients, seed in lines:
        rounds.setdefault(int(number), set()).add((int(client), int(clients), int(seed)))
    return [sorted(rounds[number]) for number in sorted(rounds)]


def replay(rounds: list[list[tuple[int, int, int]]]) -> dict[str, torch.Tensor]:
    images, labels = fashion.load("train")
    model = fedavg.network()
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    for tasks in rounds:
        sums, samples = dict.fromkeys(weights, torch.zeros(())), 0
        for client, clients, seed in tasks:
            model.load_state_dict(weights)
            own = fedavg.shard(labels, client, clients)
            fedavg.train(model, images[own], labels[own], seed)
            for name, value in model.state_dict().items():
                sums[name] = sums[name] + value.double() * len(own)
            samples += len(own)
        weights = {name: (value / samples).float() for name, value in sums.items()}
    return weights


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    rounds = schedule(sys.argv[2:])
    want, got = replay(rounds), safetensors.torch.load_file(sys.argv[1])
    gap = torch.cat([(got[name] - want[name].cpu()).flatten() for name in want]).abs().max().item()
    print(f"{len(rounds)} rounds, {sum(map(len, rounds))} updates, largest difference {gap:.3g}")
    sys.exit(0 if gap <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
