"""fedsub.py with transformers, peft, accelerate and Lightning, one task at a time."""

import os
import tempfile
import unittest
from unittest import mock

import accelerate
import lightning
import peft
import torch
import transformers
from huggingface.tiny import base_model, shard
from safetensors.torch import load_file

import fedsub

ROWS = shard(0, 1)[:4]


def one_task(model, work=lambda task: None, variables=None, **options):
    given = {"RUN": "r", "PARAMS": "first", "OUTPUT": "update", "RESULT": "result"}
    given.update(variables or {})
    with mock.patch.dict(os.environ, {f"FEDSUB_{k}": str(v) for k, v in given.items() if v}):
        for task in fedsub.rounds(model, **options):
            work(task)
            task.submit()


def write_first(model, **options):
    one_task(model, variables={"PARAMS": None, "OUTPUT": "first"}, **options)


def disturbed(model):
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.1)
    return model


def same_logits(one, other):
    torch.testing.assert_close(
        one.eval()(input_ids=ROWS).logits, other.eval()(input_ids=ROWS).logits
    )


class Libraries(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)

    def test_adapters(self):
        task = {"task_type": "CAUSAL_LM"}
        for make in (
            lambda: peft.LoraConfig(use_dora=True, modules_to_save=["norm"], **task),
            lambda: peft.IA3Config(**task),
            lambda: peft.PromptTuningConfig(num_virtual_tokens=2, **task),
        ):
            want = disturbed(peft.get_peft_model(base_model(), make()))
            write_first(want, only="trainable")
            same_logits(peft.PeftModel.from_pretrained(base_model(), "first"), want)
            want.save_pretrained("first")
            model = peft.get_peft_model(base_model(), make(), adapter_name="other")
            one_task(torch.nn.ModuleDict({"module": model}), only="trainable")
            same_logits(model, want)
            torch.testing.assert_close(
                load_file("update"), load_file("first/adapter_model.safetensors")
            )

    def test_a_trained_tensor_that_peft_would_lose(self):
        model = peft.get_peft_model(base_model(), peft.LoraConfig())
        model.base_model.model.model.norm.requires_grad_(True)
        with self.assertRaisesRegex(fedsub.Error, "norm.weight.*modules_to_save"):
            write_first(model, only="trainable")

    def test_a_transformer_is_a_file_unless_a_folder_is_asked_for(self):
        want = disturbed(base_model())
        write_first(want)
        self.assertEqual(load_file("first").keys(), want.state_dict().keys())
        os.remove("first")
        write_first(want, folder=True)
        loaded, report = transformers.AutoModelForCausalLM.from_pretrained(
            "first", output_loading_info=True
        )
        self.assertFalse(any(report.values()), report)
        same_logits(loaded, want)

    def test_a_sharded_folder_is_read(self):
        want, model = disturbed(base_model()), base_model()
        want.save_pretrained("first", max_shard_size="30KB")
        one_task(model)
        same_logits(model, want)

    def rounds_out_of_order(self, model, work):
        """Do rounds as a worker does that starts late, and then takes two clients."""
        write_first(model)
        for seed, number in enumerate((2, 2, 4)):
            one_task(model, work, {"ROUND": number, "ROUNDS": 4, "SEED": seed})

    def assert_rates(self, rates):
        """A round has two steps, and the rate falls from 1/8 to 0."""
        self.assertEqual([round(64 * rate, 6) for rate in rates], [6, 5, 6, 5, 2, 1])

    def test_trainer(self):
        model, rates, batches = base_model(), [], []

        class Watch(transformers.TrainerCallback):
            def on_pre_optimizer_step(self, *_, optimizer, **__):
                rates.append(optimizer.param_groups[0]["lr"])

        def collate(rows):
            batches.append(tuple(rows))
            return {"input_ids": ROWS, "labels": ROWS}

        arguments = transformers.TrainingArguments(
            "out",
            max_steps=2,
            learning_rate=1 / 8,
            data_seed=1,
            save_strategy="no",
            use_cpu=True,
            bf16=True,
        )
        trainer = transformers.Trainer(
            model, arguments, collate, list(range(99)), callbacks=[Watch]
        )
        depths = []

        def work(task):
            task.fit(trainer)
            depths.append(
                wrappers(model.forward, "__wrapped__") + wrappers(trainer.optimizer, "optimizer")
            )

        self.rounds_out_of_order(model, work)
        self.assert_rates(rates)
        self.assertEqual(len(set(batches)), len(batches))
        self.assertEqual({state["step"].item() for state in trainer.optimizer.state.values()}, {6})
        self.assertEqual(len(set(depths)), 1, "each round wraps the model or the optimizer again")
        with self.assertRaisesRegex(fedsub.Error, "another model"):
            one_task(base_model(), work)

    def test_accelerate(self):
        model, rates = base_model(), []
        optimizer = torch.optim.AdamW(model.parameters(), 1 / 8)
        scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 0, 8)
        accelerator = accelerate.Accelerator(cpu=True)
        model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)

        def work(task):
            task.schedule(scheduler, steps=2)
            for _ in range(2):
                rates.append(optimizer.param_groups[0]["lr"])
                accelerator.backward(model(input_ids=ROWS, labels=ROWS).loss)
                optimizer.step()
                scheduler.step()

        self.rounds_out_of_order(model, work)
        self.assert_rates(rates)

    def test_lightning(self):
        class Module(lightning.LightningModule):
            def __init__(self, interval):
                super().__init__()
                self.layer, self.interval, self.rates = torch.nn.Linear(1, 1), interval, []

            def training_step(self, batch):
                self.rates.append(self.optimizers().param_groups[0]["lr"])
                return self.layer(batch).sum()

            def configure_optimizers(self):
                optimizer = torch.optim.AdamW(self.parameters(), 1 / 8)
                steps = self.trainer.estimated_stepping_batches
                scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 0, steps)
                return [optimizer], [{"scheduler": scheduler, "interval": self.interval}]

        for limit, batches, interval in [
            ({"max_steps": 2}, 5, "step"),
            ({"max_epochs": 2}, 1, "epoch"),
        ]:
            module = Module(interval)
            trainer = lightning.Trainer(barebones=True, accelerator="cpu", **limit)
            arguments = trainer, module, torch.utils.data.DataLoader(torch.ones(batches, 1))
            self.rounds_out_of_order(module, lambda task, given=arguments: task.fit(*given))
            self.assert_rates(module.rates)
            self.assertEqual(
                {state["step"].item() for state in trainer.optimizers[0].state.values()}, {6}
            )


def wrappers(value, attribute):
    return 1 + wrappers(getattr(value, attribute), attribute) if hasattr(value, attribute) else 0


unittest.main()
