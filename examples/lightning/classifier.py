"""A LightningModule, federated. Its optimizer and its schedule last the whole run.

Load the result with Classifier().load_state_dict(torch.load("classifier.pt")).
"""

from __future__ import annotations

import os
from typing import Any

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fedsub

FEATURES, CLASSES = 20, 4
SAMPLES = int(os.environ.get("SAMPLES", "256"))


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(FEATURES, 32), nn.ReLU(), nn.Linear(32, CLASSES))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.layers(inputs)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, labels = batch
        loss = nn.functional.cross_entropy(self(inputs), labels)
        self.log("loss", loss, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self) -> dict[str, Any]:
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
        steps = self.trainer.estimated_stepping_batches  # of all rounds
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def shard(client: int) -> TensorDataset:
    """Make up one client's data: its own noisy points around centres that all clients share."""
    centres = torch.randn(CLASSES, FEATURES, generator=torch.Generator().manual_seed(0))
    own = torch.Generator().manual_seed(1 + client)
    labels = torch.randint(CLASSES, (SAMPLES,), generator=own)
    return TensorDataset(
        centres[labels] + 2 * torch.randn(SAMPLES, FEATURES, generator=own), labels
    )


def main() -> None:
    torch.manual_seed(0)
    model = Classifier()
    trainer = lightning.Trainer(
        max_epochs=2,  # in each round
        devices=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    for task in fedsub.rounds(model):
        data = shard(task.client)
        metrics = task.fit(trainer, model, DataLoader(data, batch_size=32, shuffle=True))
        print(f"round={task.round} client={task.client} loss={metrics['loss']:.4f}")
        task.submit(samples=len(data), metrics=metrics)


if __name__ == "__main__":
    main()
