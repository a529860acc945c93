"""Train a model sharded over torchrun's processes, or with "check PATH" repeat that unsharded."""

import sys

import torch
from torch import nn

import fedsub


def build():
    torch.manual_seed(0)
    # Odd sizes give uneven pieces, and the last layer leaves one process with none.
    model = nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5), nn.Linear(5, 1))
    model[2].weight = model[0].weight
    return model


def train(model, client, rank=0, processes=1):
    inputs = torch.randn(8, 5, generator=torch.Generator().manual_seed(client)).chunk(processes)[
        rank
    ]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        (model(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
        optimizer.step()


def check(path):
    state = build().state_dict()
    for _ in range(2):
        updates = [build(), build()]
        for client, model in enumerate(updates):
            model.load_state_dict(state)
            train(model, client)
        state = {name: sum(model.state_dict()[name] for model in updates) / 2 for name in state}
    torch.testing.assert_close(torch.load(path), state, rtol=0, atol=1e-6)


def work(kind):
    from torch.distributed import fsdp, init_device_mesh

    torch.distributed.init_process_group("gloo")
    if kind == "fully_shard":
        model = fsdp.fully_shard(build(), mesh=init_device_mesh("cpu", (2,)))
    else:
        model = fsdp.FullyShardedDataParallel(
            build(), device_id=torch.device("cpu"), use_orig_params=True
        )
    for task in fedsub.rounds(model, only="trainable" if kind == "fully_shard" else None):
        train(model, task.client, torch.distributed.get_rank(), 2)
        task.submit(samples=8)
    torch.distributed.destroy_process_group()


if sys.argv[1] == "check":
    for path in sys.argv[2:]:
        check(path)
else:
    work(sys.argv[1])
