"""A federated LoRA fine-tune of a language model. Name it in MODEL, and fill in load_texts.

fedsub starts this script once for each worker, and it stays running from round to round. Only the
adapter is exchanged. Load the result with PeftModel.from_pretrained(base, "adapters/RUN").
"""

from __future__ import annotations

import os
import tempfile
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    ByT5Tokenizer,
    DataCollatorForLanguageModeling,
    LlamaConfig,
    Trainer,
    TrainingArguments,
)

import fedsub

MAX_TOKENS = 512


def load_base() -> tuple[Any, Any]:
    """Return the model and the tokenizer that MODEL names, or else tiny ones to try things with."""
    if name := os.environ.get("MODEL"):
        return AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    tokenizer = ByT5Tokenizer(extra_ids=0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.1,
    )
    torch.manual_seed(0)  # every worker needs the same base
    return AutoModelForCausalLM.from_config(config), tokenizer


def load_texts(client: int) -> list[str]:
    """Make up one client's data: a multiplication table of its own."""
    factor = client + 2
    return [f"{factor} times {number} is {factor * number}." for number in range(64)]


def main(scratch: str) -> None:
    base, tokenizer = load_base()
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    lora = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear")
    model = get_peft_model(base, lora)
    arguments = TrainingArguments(
        scratch,
        num_train_epochs=1,  # in each round
        per_device_train_batch_size=8,
        learning_rate=float(os.environ.get("LR", "0.005")),  # falls to 0 over the whole run
        save_strategy="no",  # fedsub keeps the models
        report_to="none",
        disable_tqdm=True,
    )
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    trainer = Trainer(model, arguments, data_collator=collator)
    # Each turn begins with the round's global adapter in model.
    for task in fedsub.rounds(model, only="trainable", tokenizer=tokenizer):
        texts = load_texts(task.client)
        trainer.train_dataset = [
            tokenizer(text, truncation=True, max_length=MAX_TOKENS) for text in texts
        ]
        task.submit(samples=len(texts), metrics=task.fit(trainer))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
