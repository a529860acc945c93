"""FedBN (Li et al., 2021), in which each client keeps its own BatchNorm layer.

The clients' pictures differ in contrast, so each model is scored on every client's own test images.
"""

from __future__ import annotations

from collections import OrderedDict

import fashion
import fedavg
import torch
from torch import nn

import fedsub


def network() -> nn.Module:
    torch.manual_seed(0)
    layers = OrderedDict(
        flatten=nn.Flatten(),
        hidden=nn.Linear(784, 100),
        norm=nn.BatchNorm1d(100),
        activation=nn.ReLU(),
        head=nn.Linear(100, 10),
    )
    return nn.Sequential(layers).to(fedavg.DEVICE)


def pictures(
    part: tuple[torch.Tensor, torch.Tensor], client: int, clients: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a client's images and labels. Client 0 has the full contrast, and the next half."""
    images, labels = part
    own = fedavg.shard(labels, client, clients)
    own = own[: len(own) // 10 * 10]  # BatchNorm cannot train on a last batch of one
    return images[own] / (1 + client), labels[own]


def work() -> None:
    model = network()
    train, test = fashion.load("train"), fashion.load("t10k")
    for task in fedsub.rounds(model, local="norm.*"):
        images, labels = pictures(test if task.evaluates else train, task.client, task.clients)
        if task.evaluates:
            task.report({"accuracy": fashion.accuracy(model, images, labels)}, samples=len(labels))
            continue
        loss = fedavg.train(model.train(), images, labels, task.seed)
        print(f"round {task.round} client {task.client}/{task.clients} seed {task.seed}")
        task.submit(model, samples=len(labels), metrics={"loss": loss})


if __name__ == "__main__":
    work()
