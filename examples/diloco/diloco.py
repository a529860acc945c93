"""A small byte-level transformer trained by DiLoCo (Douillard et al., 2023).

Each worker takes STEPS steps of AdamW a round, and keeps that optimizer's state from round to
round. fedsub takes the outer step. TEXT is a file to learn from; by default it is the language
reference that comes with Python.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import nn

import fedsub

STEPS = int(os.environ.get("STEPS", "25"))
LR = float(os.environ.get("LR", "0.001"))
WIDTH, CONTEXT, BATCH = 64, 64, 16
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.places = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, 256, bias=False)
        self.head.weight = nn.init.normal_(self.tokens.weight, std=0.02)  # tied
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        self.register_buffer("mask", mask, persistent=False)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """Return the mean loss of predicting each byte from those before it."""
        hidden = self.tokens(windows[:, :-1]) + self.places
        for layer in self.layers:
            hidden = layer(hidden, self.mask)
        return nn.functional.cross_entropy(self.head(self.norm(hidden)).mT, windows[:, 1:])


def load() -> tuple[torch.Tensor, torch.Tensor]:
    """Return the windows to train on, and the last twentieth of the text, which is held out."""
    path = os.environ.get("TEXT")
    # Several topics repeat each other's paragraphs, which would leak into the held-out part.
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    text = Path(path).read_bytes() if path else "\n\n".join(paragraphs).encode()
    windows = torch.frombuffer(bytearray(text), dtype=torch.uint8).unfold(0, CONTEXT + 1, CONTEXT)
    split = len(windows) * 19 // 20
    return windows[:split], windows[split:]


def work(model: nn.Module, windows: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=LR)
    for task in fedsub.rounds(model):
        own = windows.tensor_split(task.clients)[task.client]
        torch.manual_seed(task.seed)
        total = 0.0
        for batch in torch.randint(len(own), (STEPS, BATCH)):
            loss = model(own[batch].long().to(DEVICE))
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            total += loss.item()
        task.submit(model, samples=STEPS * BATCH, metrics={"loss": total / STEPS})


def evaluate(model: nn.Module, windows: torch.Tensor) -> None:
    for task in fedsub.rounds(model):
        with torch.no_grad():
            total = sum(model(part.long().to(DEVICE)) * len(part) for part in windows.split(64))
        loss = float(total) / len(windows)
        print(f"round {task.round}: held-out loss {loss:.4f}")
        task.report({"held_out_loss": loss})


if __name__ == "__main__":
    torch.manual_seed(0)
    training, held_out = load()
    if sys.argv[1:] == ["evaluate"]:
        evaluate(LanguageModel().to(DEVICE), held_out)
    else:
        work(LanguageModel().to(DEVICE), training)
