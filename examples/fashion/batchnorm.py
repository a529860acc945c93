"""A script that is started once for each round, and knows nothing of fedsub but its variables.

It trains a small convolutional network with BatchNorm for STEPS batches of its client's share.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

import fashion
import torch
from torch import nn

STEPS = int(os.environ.get("STEPS", "100"))
BATCH = 32
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def train(model: nn.Module) -> dict[str, object]:
    client, clients = int(os.environ["FEDSUB_CLIENT"]), int(os.environ["FEDSUB_CLIENTS"])
    images, labels = (part[client::clients].to(DEVICE) for part in fashion.load("train"))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    total = 0.0
    for batch in torch.randint(len(labels), (STEPS, BATCH)):
        loss = nn.functional.cross_entropy(model(images[batch] / 255), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    return {"samples": len(labels), "metrics": {"loss": total / STEPS}}


def main() -> None:
    torch.manual_seed(int(os.environ.get("FEDSUB_SEED", "0")))
    model = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))
    if sys.argv[1:] == ["init"]:
        torch.save(model.state_dict(), os.environ["FEDSUB_OUTPUT"])
        return
    model.load_state_dict(torch.load(os.environ["FEDSUB_PARAMS"], map_location="cpu"))
    model.to(DEVICE)
    if sys.argv[1:] == ["evaluate"]:
        result: object = {"metrics": {"accuracy": fashion.accuracy(model, *fashion.load("t10k"))}}
    else:
        result = train(model)
        torch.save(model.state_dict(), os.environ["FEDSUB_OUTPUT"])
    print(f"round {os.environ['FEDSUB_ROUND']}: {result}")
    Path(os.environ["FEDSUB_RESULT"]).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
