"""A resident worker in the setting of the FedAvg paper (McMahan et al., 2017): its "2NN" network,
one local epoch and batches of 10.

SPLIT is "iid" or "two-classes". MU above 0 adds the proximal term of FedProx (Li et al., 2020).
"""

from __future__ import annotations

import os
import sys

import fashion
import torch
from torch import nn

import fedsub

SPLIT = os.environ.get("SPLIT", "iid")
MU = float(os.environ.get("MU", "0"))
LR = float(os.environ.get("LR", "0.05"))
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def network() -> nn.Module:
    torch.manual_seed(0)
    hidden = [nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(200, 10)).to(DEVICE)


def shard(labels: torch.Tensor, client: int, clients: int) -> torch.Tensor:
    """Return the indices of a client's examples. Every worker computes the same partition."""
    random = torch.Generator().manual_seed(0)
    if SPLIT == "iid":
        return torch.randperm(len(labels), generator=random).tensor_split(clients)[client]
    if SPLIT != "two-classes":
        sys.exit(f"SPLIT is {SPLIT!r}: use iid or two-classes")
    pieces = labels.sort(stable=True).indices.tensor_split(2 * clients)
    pair = torch.randperm(2 * clients, generator=random).view(clients, 2)[client]
    return torch.cat([pieces[piece] for piece in pair])


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor, seed: int) -> float:
    """Run one epoch and return its mean loss."""
    images, labels = images.to(DEVICE) / 255, labels.to(DEVICE)
    anchors = [parameter.detach().clone() for parameter in model.parameters()]
    optimizer = torch.optim.SGD(model.parameters(), lr=LR)
    total = 0.0
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    for batch in order.split(10):
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        if MU:
            for parameter, anchor in zip(model.parameters(), anchors):
                parameter.grad.add_(parameter.detach() - anchor, alpha=MU)
        optimizer.step()
        total += loss.item() * len(batch)
    return total / len(labels)


def work() -> None:
    model = network()
    images, labels = fashion.load("train")
    for task in fedsub.rounds(model):
        own = shard(labels, task.client, task.clients)
        loss = train(model, images[own], labels[own], task.seed)
        print(f"round {task.round} client {task.client}/{task.clients} seed {task.seed}")
        task.submit(model, samples=len(own), metrics={"loss": loss})


def evaluate() -> None:
    model = network()
    images, labels = fashion.load("t10k")
    for task in fedsub.rounds(model):
        accuracy = fashion.accuracy(model, images, labels)
        print(f"round {task.round}: accuracy {accuracy:.4f}")
        task.report({"accuracy": accuracy})


if __name__ == "__main__":
    if sys.argv[1:] == ["evaluate"]:
        evaluate()
    else:
        work()
