"""SCAFFOLD (Karimireddy et al., 2020), with the paper's second rule for control variates.

Each client's control variate is its state, and the server's is the strategy's. Both commit with
the round, so a crash cannot put them out of step with the model.
"""

from __future__ import annotations

import sys

import fashion
import fedavg
import torch
from torch import nn

import fedsub


def train(
    model: nn.Module,
    images: torch.Tensor,
    labels: torch.Tensor,
    correction: dict[str, torch.Tensor],
    seed: int,
) -> int:
    """Run one epoch with the correction added to every gradient, and return its steps."""
    images, labels = images.to(fedavg.DEVICE) / 255, labels.to(fedavg.DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=fedavg.LR)
    batches = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed)).split(10)
    for batch in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        for name, parameter in model.named_parameters():
            parameter.grad.add_(correction[name].to(fedavg.DEVICE))
        optimizer.step()
    return len(batches)


def copy_of(model: nn.Module) -> dict[str, torch.Tensor]:
    return {name: value.detach().cpu().clone() for name, value in model.named_parameters()}


def work() -> None:
    model = fedavg.network()
    images, labels = fashion.load("train")
    for task in fedsub.rounds(model):
        start = copy_of(model)
        zeros = {name: torch.zeros_like(value) for name, value in start.items()}
        server_control, own_control = task.extras or zeros, task.saved or zeros
        correction = {name: server_control[name] - own_control[name] for name in start}

        own = fedavg.shard(labels, task.client, task.clients)
        steps = train(model, images[own], labels[own], correction, task.seed)

        end = copy_of(model)
        change = {
            name: (start[name] - end[name]) / (steps * fedavg.LR) - server_control[name]
            for name in start
        }
        next_control = {name: own_control[name] + change[name] for name in start}
        print(f"round {task.round} client {task.client}/{task.clients} seed {task.seed}")
        task.submit(model, samples=len(own), state=next_control, extras=change)


def close_rounds() -> None:
    for step in fedsub.steps():
        control = step.saved or {name: torch.zeros_like(step.model[name]) for name in step.model}
        for update in step.updates:
            for name, change in update.extras.items():
                control[name] = control[name] + change / step.clients
        mean = step.average(weights=[1] * len(step.updates))
        step.commit(mean, state=control, extras=control)


if __name__ == "__main__":
    if sys.argv[1:] == ["strategy"]:
        close_rounds()
    else:
        work()
