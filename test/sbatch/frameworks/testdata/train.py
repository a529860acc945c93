"""Take one step with Lightning: train.py DEVICES NODES. Each process notes what it saw."""

import os
import socket
import sys

import lightning
import torch


class Mean(lightning.LightningModule):
    """One step takes the weight to the mean of all the processes' points."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return (self.weight - batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)


devices, nodes = map(int, sys.argv[1:])
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=devices,
    num_nodes=nodes,
    strategy="ddp" if devices * nodes > 1 else "auto",
    max_steps=1,
    barebones=True,
)
model = Mean()
trainer.fit(model, torch.utils.data.DataLoader(torch.tensor([2.0, 6.0])))
weight = model.weight.item()
with open(f"seen.{os.environ['FEDSUB_RANK']}.{trainer.global_rank}", "w") as file:
    file.write(f"{socket.gethostname()}: world {trainer.world_size}, weight {weight:g}")
