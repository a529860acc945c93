"""FedNova (Wang et al., 2020), for clients that take unequal numbers of steps.

A plain average leans toward the clients with the most steps. This strategy averages each client's
change for one step, and then takes the mean number of steps.
"""

from __future__ import annotations

import math
import sys

import fashion
import fedavg

import fedsub


def work() -> None:
    model = fedavg.network()
    images, labels = fashion.load("train")
    for task in fedsub.rounds(model):
        own = fedavg.shard(labels, task.client, task.clients)
        epochs = 1 + task.client % 3
        for epoch in range(epochs):
            loss = fedavg.train(model, images[own], labels[own], task.seed + epoch)
        steps = epochs * math.ceil(len(own) / 10)
        print(f"round {task.round} client {task.client}/{task.clients} seed {task.seed}")
        task.submit(model, samples=len(own), metrics={"loss": loss, "steps": steps})


def close_rounds() -> None:
    for step in fedsub.steps():
        samples = [update.samples or 0 for update in step.updates]
        shares = [count / sum(samples) for count in samples]
        steps = [update.metrics["steps"] for update in step.updates]
        weights = [share / count for share, count in zip(shares, steps)]
        mean_steps = sum(share * count for share, count in zip(shares, steps))

        model = step.average(weights)
        stretch = mean_steps * sum(weights)
        for name in model:
            start = step.model[name]
            model[name] = start + stretch * (model[name] - start)
        step.commit(model, metrics={"stretch": stretch})


if __name__ == "__main__":
    if sys.argv[1:] == ["strategy"]:
        close_rounds()
    else:
        work()
