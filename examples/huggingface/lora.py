"""A LoRA fine-tune with Hugging Face's Trainer. Only the adapter is exchanged.

Load the result with PeftModel.from_pretrained(base_model(), "adapter").
"""

import tempfile

from peft import LoraConfig, get_peft_model
from tiny import base_model, shard
from transformers import Trainer, TrainingArguments

import fedsub

config = LoraConfig(task_type="CAUSAL_LM", r=4, lora_alpha=16, target_modules="all-linear")
model = get_peft_model(base_model(), config)

with tempfile.TemporaryDirectory() as scratch:
    arguments = TrainingArguments(
        scratch,
        num_train_epochs=1,  # in each round
        per_device_train_batch_size=16,
        learning_rate=0.01,  # falls to 0 over the whole run
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = Trainer(model, arguments)
    for task in fedsub.rounds(model, only="trainable"):
        rows = shard(task.client, task.clients)
        trainer.train_dataset = [{"input_ids": row, "labels": row} for row in rows]
        metrics = task.fit(trainer)
        print(f"round={task.round} client={task.client} loss={metrics['loss']:.4f}")
        task.submit(samples=len(rows), metrics=metrics)
