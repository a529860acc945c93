"""A tiny Llama that predicts bytes, and text for it, so that the examples download nothing."""

from __future__ import annotations

import os
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

CONTEXT = 32
SAMPLES = int(os.environ.get("SAMPLES", "256"))


def base_model() -> Any:
    """Return the same model each time, as from_pretrained would."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=CONTEXT,
        initializer_range=0.1,
        tie_word_embeddings=True,
    )
    return LlamaForCausalLM(config)


def shard(client: int, clients: int) -> torch.Tensor:
    """Return rows of bytes from this client's part of Python's language reference."""
    text = torch.frombuffer(bytearray("".join(topics.values()).encode()), dtype=torch.uint8)
    return text.unfold(0, CONTEXT, CONTEXT).tensor_split(clients)[client][:SAMPLES].long()
