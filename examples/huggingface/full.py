"""A full fine-tune that does not import fedsub: from_pretrained in, save_pretrained out.

fedsub starts it once for each task. Load the result with from_pretrained("model").
"""

import json
import os
from pathlib import Path

import torch
from tiny import base_model, shard
from transformers import AutoModelForCausalLM

if "FEDSUB_PARAMS" in os.environ:
    model = AutoModelForCausalLM.from_pretrained(os.environ["FEDSUB_PARAMS"]).train()
    rows = shard(int(os.environ["FEDSUB_CLIENT"]), int(os.environ["FEDSUB_CLIENTS"]))
    torch.manual_seed(int(os.environ["FEDSUB_SEED"]))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    total = 0.0
    for batch in rows[torch.randperm(len(rows))].split(16):
        loss = model(input_ids=batch, labels=batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(batch)
    result = {"samples": len(rows), "metrics": {"loss": total / len(rows)}}
    Path(os.environ["FEDSUB_RESULT"]).write_text(json.dumps(result))
else:
    model = base_model()  # round 0 makes the first model

model.save_pretrained(os.environ["FEDSUB_OUTPUT"], max_shard_size="50KB")
