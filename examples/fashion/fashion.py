"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from the four files of its release.

DATA is their folder, and EXAMPLES keeps only the first so many of each part.
"""

from __future__ import annotations

import gzip
import os
import sys
from pathlib import Path

import torch

FOLDER = Path(os.environ.get("DATA", "/usr/share/datasets/fashion-mnist"))
EXAMPLES = int(os.environ.get("EXAMPLES", "60000"))


def read(name: str, header: int, size: int) -> torch.Tensor:
    path = FOLDER / name
    if not path.exists():
        sys.exit(f"{path} is missing: install dataset-fashion-mnist, or set DATA to its folder")
    with gzip.open(path) as file:
        file.seek(header)
        return torch.frombuffer(bytearray(file.read(EXAMPLES * size)), dtype=torch.uint8)


def load(part: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the images, as bytes, and the labels of "train" or "t10k"."""
    images = read(f"{part}-images-idx3-ubyte.gz", 16, 28 * 28).view(-1, 1, 28, 28)
    return images, read(f"{part}-labels-idx1-ubyte.gz", 8, 1).long()


def accuracy(model: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    device = next(model.parameters()).device
    model.eval()
    with torch.no_grad():
        guesses = [model(batch.to(device) / 255).argmax(1).cpu() for batch in images.split(500)]
    return int((torch.cat(guesses) == labels).sum()) / len(labels)
