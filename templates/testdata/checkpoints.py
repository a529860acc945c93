"""Write checkpoints into a folder, and picks.json with what fedsub.py takes from each."""

import json
import os
import sys

import torch

import fedsub

a, b, c = ({name: torch.ones(1)} for name in "abc")
checkpoints = {
    "bare": a,
    "preferred": {"net": b, "model": a, "ema": c},
    "one candidate": {"weights": a, "epoch": 1},
    "one dict twice": {"weights": a, "best": a},
    "two candidates": {"generator": a, "critic": b},
    "two candidates inside": {"model": {"depth": 3}, "student": a, "teacher": b},
    "nested": {"model": {"state_dict": a}, "ema": b},
    "beside a tensor": {"rng": torch.ones(3), "model": a},
    "dict among tensors": {**a, "ema": b},
    "list among tensors": {**a, "more": [torch.ones(1)]},
    "extra state": {**a, "x._extra_state": b, "epoch": 1},
    "numbered": {0: a, "weights": b},
    "three deep": {"x": {**c, "model": {"net": a}}},
    "four deep": {"x": {**c, "model": {**c, "model": {"net": a}}}},
    "a list": [a],
    "no tensors": {"epoch": 1},
}
picks = {}
for name, checkpoint in checkpoints.items():
    os.environ["FEDSUB_PARAMS"] = os.path.join(sys.argv[1], name)
    torch.save(checkpoint, os.environ["FEDSUB_PARAMS"])
    picks[name] = ""
    for tensor in "abc":
        try:
            for task in fedsub.rounds({tensor: torch.zeros(1)}):
                picks[name] = tensor
                task.report({})
        except fedsub.Error:
            pass
with open(os.path.join(sys.argv[1], "picks.json"), "w") as file:
    json.dump(picks, file)
