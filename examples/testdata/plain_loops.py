"""Each algorithm as its paper states it, in one process, beside the model that a run made.

    python3 plain_loops.py ALGORITHM MODEL LOG...

It prints JSON: the tasks, the largest difference of any weight, and each client's last accuracy.
"""

import json
import sys

import fashion
import fedavg
import fedbn
import reference
import safetensors.torch
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

IMAGES, LABELS = fashion.load("train")


def descend(model, start, client, clients, seeds, correction=0):
    """Take an epoch for each seed, and return the weights, the steps and the samples."""
    own, weights, steps = fedavg.shard(LABELS, client, clients), start, 0
    for seed in seeds:
        order = torch.randperm(len(own), generator=torch.Generator().manual_seed(seed))
        for batch in own[order].split(10):
            vector_to_parameters(weights.clone(), model.parameters())
            loss = cross_entropy(model(IMAGES[batch] / 255), LABELS[batch])
            gradient = parameters_to_vector(torch.autograd.grad(loss, list(model.parameters())))
            weights, steps = weights.add(gradient + correction, alpha=-fedavg.LR), steps + 1
    return weights, steps, len(own)


def scaffold(rounds):
    """Round as a run does: a last bit that differs can flip a ReLU, and then grows past 1e-4."""
    model = fedavg.network()
    x = parameters_to_vector(model.parameters()).detach()
    c, controls = torch.zeros(len(x)), torch.zeros(rounds[0][0][1], len(x))
    for tasks in rounds:
        next_c, total = c, 0
        for i, clients, seed in tasks:
            y, steps, _ = descend(model, x, i, clients, [seed], c - controls[i])
            change = (x - y) / (steps * fedavg.LR) - c
            controls[i] += change
            next_c = next_c + change / clients
            total = total + y.double()
        x, c = (total / len(tasks)).float(), next_c
    vector_to_parameters(x, model.parameters())
    return model.state_dict(), []


def fednova(rounds):
    model = fedavg.network()
    x = parameters_to_vector(model.parameters()).detach()
    for tasks in rounds:
        done = [descend(model, x, i, n, range(seed, seed + 1 + i % 3)) for i, n, seed in tasks]
        total = sum(samples for _, _, samples in done)
        effective_steps = sum(steps * samples / total for _, steps, samples in done)
        x = x - effective_steps * sum((x - y) / steps * n / total for y, steps, n in done)
    vector_to_parameters(x, model.parameters())
    return model.state_dict(), []


def personal_norms(rounds):
    clients = rounds[0][0][1]
    models = [fedbn.network() for _ in range(clients)]
    names = [name for name in models[0].state_dict() if not name.startswith("norm.")]
    for tasks in rounds:
        samples = {}
        for i, _, seed in tasks:
            images, labels = fedbn.pictures((IMAGES, LABELS), i, clients)
            fedavg.train(models[i], images, labels, seed)
            samples[i] = len(labels)
        shared = {
            name: sum(models[i].state_dict()[name].double() * n for i, n in samples.items())
            / sum(samples.values())
            for name in names
        }
        for model in models:
            model.load_state_dict(shared, strict=False)
    test = fashion.load("t10k")
    scores = [fashion.accuracy(m, *fedbn.pictures(test, i, clients)) for i, m in enumerate(models)]
    return shared, scores


algorithm, path, *logs = sys.argv[1:]
rounds = reference.schedule(logs)
loops = {"scaffold": scaffold, "fednova": fednova, "fedbn": personal_norms}
want, scores = loops[algorithm](rounds)
got = safetensors.torch.load_file(path)
assert set(got) == set(want), (list(got), list(want))
gap = max((got[name] - want[name]).abs().max().item() for name in want)
print(json.dumps({"tasks": sum(map(len, rounds)), "gap": gap, "scores": scores}))
