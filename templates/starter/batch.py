"""A batch worker: it fits a logistic regression to made-up data, with nothing but Python.

Each worker has its own rank, uses it as a seed, and writes results/RUN-RANK.json.
"""

from __future__ import annotations

import json
import math
import os
import random
from pathlib import Path

FEATURES = 8
SAMPLES = 400
EPOCHS = 20


def dot(a: list[float], b: list[float]) -> float:
    return sum(a[i] * b[i] for i in range(FEATURES))


def load_data(seed: int) -> list[tuple[list[float], int]]:
    """Make up points, labelled by the side of a hidden plane that they lie on."""
    rng = random.Random(seed)
    plane = [rng.gauss(0, 1) for _ in range(FEATURES)]
    points = [[rng.gauss(0, 1) for _ in range(FEATURES)] for _ in range(SAMPLES)]
    return [(point, int(dot(point, plane) > 0)) for point in points]


def train(weights: list[float], data: list[tuple[list[float], int]], rate: float) -> float:
    """Take one gradient step, and return the mean loss before it."""
    loss, gradient = 0.0, [0.0] * FEATURES
    for point, label in data:
        chance = (1 + math.tanh(dot(point, weights) / 2)) / 2
        loss -= math.log(max(chance if label else 1 - chance, 1e-12))
        for i, value in enumerate(point):
            gradient[i] += (chance - label) * value
    for i, slope in enumerate(gradient):
        weights[i] -= rate * slope / len(data)
    return loss / len(data)


def save(path: Path, state: object) -> None:
    """Write beside the file and rename, so that a kill never leaves half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(state))
    draft.replace(path)


def main() -> None:
    run = os.environ.get("FEDSUB_RUN", "manual")
    rank = int(os.environ.get("FEDSUB_RANK", "0"))
    rate = float(os.environ.get("LR", "0.5"))
    data = load_data(rank)

    # FEDSUB_STATE outlives an attempt: after a failure or a time limit, training goes on from here.
    folder = os.environ.get("FEDSUB_STATE")
    checkpoint = Path(folder, "checkpoint.json") if folder else None
    done, weights = 0, [0.0] * FEATURES
    if checkpoint and checkpoint.exists():
        done, weights = json.loads(checkpoint.read_text())

    for epoch in range(done + 1, EPOCHS + 1):
        loss = train(weights, data, rate)
        print(f"epoch={epoch} loss={loss:.4f}", flush=True)
        if checkpoint:
            save(checkpoint, [epoch, weights])
    save(Path("results", f"{run}-{rank}.json"), {"rate": rate, "weights": weights})


if __name__ == "__main__":
    main()
