"""Federated training of a small network. Put your own model in main and your data in load_shard.

fedsub starts this script once for each worker, and it stays running from round to round.
"""

from __future__ import annotations

import os
from functools import lru_cache

import torch
from torch import Tensor, nn

import fedsub

FEATURES = 20
CLASSES = 4
SAMPLES = 512
BATCH = 32
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@lru_cache(maxsize=16)
def load_shard(client: int) -> tuple[Tensor, Tensor]:
    """Make up one client's data: its own noisy points around centres that all clients share."""
    centres = torch.randn(CLASSES, FEATURES, generator=torch.Generator().manual_seed(0))
    own = torch.Generator().manual_seed(1 + client)
    labels = torch.randint(CLASSES, (SAMPLES,), generator=own)
    inputs = centres[labels] + 2 * torch.randn(SAMPLES, FEATURES, generator=own)
    return inputs.to(DEVICE), labels.to(DEVICE)


def train(model: nn.Module, inputs: Tensor, labels: Tensor) -> float:
    """Train for one epoch and return its mean loss."""
    optimizer = torch.optim.SGD(model.parameters(), lr=float(os.environ.get("LR", "0.1")))
    total = 0.0
    for batch in torch.randperm(len(labels)).split(BATCH):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs[batch]), labels[batch])
        torch.autograd.backward(loss)
        optimizer.step()
        total += loss.item() * len(batch)
    return total / len(labels)


def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 32), nn.ReLU(), nn.Linear(32, CLASSES)).to(DEVICE)
    for task in fedsub.rounds(model):  # loads the round's global weights into model
        torch.manual_seed(task.seed)
        inputs, labels = load_shard(task.client)
        loss = train(model, inputs, labels)
        print(f"round={task.round} client={task.client} loss={loss:.4f}", flush=True)
        task.submit(model, samples=len(labels), metrics={"loss": loss})


if __name__ == "__main__":
    main()
