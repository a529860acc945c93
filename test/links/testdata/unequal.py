"""Stands for training on a GPU: each step takes a fixed time, and next to no CPU.

Rank 2's steps take three times as long. Without a pace, a task is STEPS of them.
"""

from __future__ import annotations

import os
import time

import numpy

import fedsub

STEPS, SECONDS, VALUES = 30, 0.05, int(os.environ["VALUES"])
step_seconds = SECONDS * (3 if os.environ["FEDSUB_RANK"] == "2" else 1)
random = numpy.random.default_rng(0)
model = {"w": random.standard_normal(VALUES, "float32")}
change = random.standard_normal(VALUES, "float32") / 1000
for task in fedsub.rounds(model):
    steps = 0
    for _ in task.batches(range(STEPS)):
        time.sleep(step_seconds)
        steps += 1
    model["w"] += numpy.roll(change, task.seed)
    task.submit(samples=steps, metrics={"seconds": steps * step_seconds})
