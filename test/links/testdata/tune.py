"""Trains a wider copy of the DiLoCo example's model, and waits at a gate before each round.

DTYPE is the type of the weights in the model's file. The first model has been trained a little.
"""

from __future__ import annotations

import os
import time
from pathlib import Path

import diloco
import torch

import fedsub

STEPS, BATCH = 24, 4


def train(model: torch.nn.Module, optimizer: torch.optim.Optimizer, windows: torch.Tensor) -> None:
    for batch in torch.randint(len(windows), (STEPS, BATCH)):
        optimizer.zero_grad()
        model(windows[batch].long()).backward()
        optimizer.step()


def main() -> None:
    torch.manual_seed(0)
    diloco.WIDTH = 256
    windows, _ = diloco.load()
    master = diloco.LanguageModel()
    train(master, torch.optim.AdamW(master.parameters(), lr=2e-3), windows)
    # As in mixed precision, the optimizer steps float32 weights, and the file has them rounded.
    saved = diloco.LanguageModel().to(getattr(torch, os.environ["DTYPE"]))
    saved.load_state_dict(master.state_dict())
    optimizer = torch.optim.AdamW(master.parameters(), lr=float(os.environ["LR"]))
    gates = Path(os.environ["GATES"])
    for task in fedsub.rounds(saved):
        (gates / f"reached.{task.round}").touch()
        while not (gates / f"open.{task.round}").exists():
            time.sleep(0.01)
        master.load_state_dict(saved.state_dict())
        train(master, optimizer, windows)
        saved.load_state_dict(master.state_dict())
        task.submit(saved, samples=STEPS * BATCH)


main()
