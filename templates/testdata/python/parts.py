"""Parts of a model, folders, lists, Flower clients, schedules, and the checks of a run by hand."""

import contextlib
import io
import json
import os
from pathlib import Path
from unittest import mock

import numpy
import safetensors.torch
import torch
from models import InFolder, network, same, tied
from safetensors.torch import load_file, save_file

import fedsub


def task_variables(**variables):
    """Stand in for one task of a run. A variable that is None is unset."""
    given = {"RUN": "r", "PARAMS": "params", "OUTPUT": "update", "RESULT": "result", **variables}
    return mock.patch.dict(
        os.environ, {f"FEDSUB_{k}": str(v) for k, v in given.items() if v is not None}
    )


def first_model(model, **options):
    with task_variables(PARAMS=None, OUTPUT="params", ROUND=0):
        assert not list(fedsub.rounds(model, **options))
    return load_file("params")


def exchange(model, **options):
    with task_variables():
        for task in fedsub.rounds(model, **options):
            task.submit()
    return load_file("update")


def result():
    return json.loads(Path("result").read_text())


@contextlib.contextmanager
def remarks():
    with contextlib.redirect_stderr(io.StringIO()) as text:
        yield text


class Parts(InFolder):
    def test_only(self):
        norm = {"1.weight", "1.bias", "1.running_mean", "1.running_var", "1.num_batches_tracked"}
        for only, names in [("trainable", norm), ("1.*", norm), (["*.bias"], {"0.bias", "1.bias"})]:
            source, model = network(), network()
            for module in (source, model):
                module[0].requires_grad_(False)
            torch.nn.init.normal_(source[1].bias)
            frozen = model[0].weight.clone()
            want = first_model(source, only=only)
            same(want, {name: source.state_dict()[name] for name in names})
            same(exchange(torch.nn.ModuleDict({"module": model}), only=only), want)
            self.assertTrue(torch.equal(model[0].weight, frozen))

    def test_a_tied_name_brings_its_twin(self):
        self.assertEqual(first_model(tied(), local="0.weight").keys(), {"1.bias"})

    def test_a_tied_personal_layer_starts_from_the_first_model(self):
        want, model = tied(), tied()
        safetensors.torch.save_model(want, "params")
        exchange(model, local="0.weight")
        same(model.state_dict(), want.state_dict())

    def test_mistakes(self):
        for options, words in [
            ({"only": "head.*"}, "only='head.\\*' matches no tensor; there are 0.weight"),
            ({"local": ["0.*", "bn"]}, "local='bn' matches no"),
            ({"local": "*"}, "leave no tensor"),
            ({"only": "trainable"}, "no tensor that requires a gradient"),
            ({"only": True}, "takes a glob"),
            ({"folder": True}, "needs a transformers or peft model"),
        ]:
            with self.assertRaisesRegex(fedsub.Error, words):
                first_model(network().requires_grad_(False), **options)

    def test_the_live_module_is_read(self):
        model = network()
        first_model(model, only="0.*")
        with task_variables():
            for task in fedsub.rounds(model, only="0.*"):
                model.double()
                model[0].bias = torch.nn.Parameter(torch.ones(3))
                task.submit()
        self.assertEqual(load_file("update")["0.bias"].tolist(), [1, 1, 1])

    def test_personal_layers_follow_their_client(self):
        model = {"body": torch.zeros(1), "head": torch.zeros(1)}
        self.assertEqual(first_model(model, local="head").keys(), {"body"})
        # The fourth task repeats the third, as after a lost update.
        turns = [("", "a1", 0), ("", "b1", 0), ("a1", "lost", 1), ("a1", "a2", 1), ("b1", "b2", 1)]
        turns.append(("a2", "a3", 2))
        waiting = iter(turns)

        def next_task(_):
            last, following, _ = next(waiting, ("", "", 0))
            os.environ.update(FEDSUB_LAST_STATE=last, FEDSUB_NEXT_STATE=following)
            if following:
                os.mkdir(following)
            return bool(following)

        seen = []
        with task_variables(), mock.patch.object(fedsub._Agent, "next_task", next_task):
            for task in fedsub.rounds(model, local="head"):
                seen.append(model["head"].item())
                model["head"] += 1
                task.submit()
        self.assertEqual(seen, [want for _, _, want in turns])
        self.assertEqual(load_file("update").keys(), {"body"})
        self.assertEqual(os.listdir("a3"), ["fedsub-local.safetensors"])

    def test_a_whole_first_model_never_gets_the_personal_layers(self):
        save_file({"body": torch.ones(1), "head": torch.full([1], 5.0)}, "params")
        for number, start in [(1, 5), (2, 6)]:
            model = {"body": torch.zeros(1), "head": torch.zeros(1)}
            os.mkdir(str(number))
            with task_variables(LAST_STATE="1" if number > 1 else None, NEXT_STATE=number):
                for task in fedsub.rounds(model, local="head"):
                    self.assertEqual(model["head"].item(), start)
                    task.submit({name: value + 1 for name, value in model.items()})
            same(load_file("update"), {"body": torch.full([1], 2.0), "head": torch.full([1], 5.0)})

    def test_advice_for_a_mostly_frozen_model(self):
        for frozen, options, count in [(0, {}, 1), (1, {}, 0), (0, {"only": "trainable"}, 0)]:
            model = network()
            model[frozen].requires_grad_(False)
            with remarks() as text:
                first_model(model, **options)
            self.assertEqual(text.getvalue().count('only="trainable"'), count)


class Folders(InFolder):
    def test_shards_and_ties(self):
        want, model = tied(), tied()
        os.mkdir("params")
        save_file({"0.weight": want[0].weight.data}, "params/a.safetensors")
        torch.save({"1.bias": want[1].bias.data}, "params/b.bin")
        index = Path("params/model.safetensors.index.json")
        shard_of = {"0.weight": "a.safetensors", "1.bias": "b.bin"}
        index.write_text(json.dumps({"weight_map": shard_of}))
        self.assertEqual(exchange(model).keys(), shard_of.keys())
        same(model.state_dict(), want.state_dict())
        for shard, words in [("a.safetensors", "shards lack: 1.bias"), ("../update", "not in its")]:
            index.write_text(json.dumps({"weight_map": {**shard_of, "1.bias": shard}}))
            with self.assertRaisesRegex(fedsub.Error, words):
                exchange(model)

    def test_one_file_among_others(self):
        os.mkdir("params")
        with self.assertRaisesRegex(fedsub.Error, "has no weights"):
            exchange(tied())
        want, model = tied(), tied()
        safetensors.torch.save_model(want, "params/model.safetensors")
        Path("params/training_args.bin").write_text("no weights")
        exchange(model)
        same(model.state_dict(), want.state_dict())


class SoundModels(InFolder):
    def test_what_cannot_be_written_is_replaced(self):
        def build():
            model = torch.nn.Linear(2, 2)
            model.register_buffer("expanded", torch.zeros(1).expand(3))
            model.register_buffer("windows", torch.zeros(3).unfold(0, 2, 1))
            model.scale = torch.nn.Parameter(torch.zeros(1).expand(2))
            with torch.inference_mode():
                model.register_buffer("cached", torch.zeros(2))
            model.register_buffer("twin", model.cached)
            return model

        want = {name: torch.rand(value.shape) for name, value in build().state_dict().items()}
        want["twin"] = want["cached"].clone()
        save_file(want, "params")
        model = build()
        scale = model.scale
        same(exchange(model), want)
        same(model.state_dict(), want)
        self.assertIs(model.scale, scale)
        self.assertIs(model.twin, model.cached)
        same(exchange(dict(build().state_dict())), want)

    def test_a_model_with_no_values(self):
        partitioned = network()
        for parameter in partitioned.parameters():  # as ZeRO-3 does; the buffers keep their values
            parameter.ds_numel, parameter.data = parameter.numel(), torch.empty(0)
        for model in (partitioned, {"w": numpy.zeros(0)}):
            with self.assertRaisesRegex(fedsub.Error, "has no values.*ZeRO-3"):
                first_model(model)

    def test_metrics_that_are_not_finite(self):
        with task_variables(PARAMS=None, OUTPUT=None):
            for task in fedsub.rounds(network()):
                task.report({"a": numpy.nan, "b": numpy.inf, "c": torch.tensor(-numpy.inf)})
        self.assertEqual(result()["metrics"], {"a": "NaN", "b": "Infinity", "c": "-Infinity"})

    def test_by_hand(self):
        inf, nan = numpy.inf, numpy.nan

        def by_hand(make, before, after):
            for task in fedsub.rounds({"w": make(before)}):
                task.submit({name: make(values) for name, values in after.items()})

        for make in (numpy.array, lambda values: torch.tensor(values).bfloat16()):
            for before, after, words in [
                ([nan], {"w": [1.0]}, "w holds NaN"),
                ([1.0], {"w": [nan]}, "w holds NaN"),
                ([1.0, inf], {"w": [inf, inf]}, "new infinity"),
                ([inf], {"w": [-inf]}, "new infinity"),
                ([1.0], {"w": [1.0, 2.0]}, "has the shape"),
                ([1.0], {"v": [1.0]}, "lacks: w"),
                ([1.0], {"w": [1.0], "v": [1.0]}, "lacks: v"),
                ([], {"w": []}, "no values"),
            ]:
                with self.assertRaisesRegex(fedsub.Error, words):
                    by_hand(make, before, after)
            for after, unchanged in [
                ([2.0, -inf], False),
                ([1.0, 3.0], False),
                ([1.0, -inf], True),
            ]:
                with remarks() as text:
                    by_hand(make, [1.0, -inf], {"w": after})
                self.assertEqual("unchanged" in text.getvalue(), unchanged)


class Client:
    def __init__(self, number=0):
        self.number = number

    def get_parameters(self, config):
        return [numpy.full(2, index, "float32") for index in range(12)]

    def fit(self, parameters, config):
        step = config["server_round"] * config["step"] + self.number
        return [array + step for array in parameters], 7, {"loss": 0.5, "note": "text"}

    def evaluate(self, parameters, config):
        return float(parameters[10][0]), 7, {"accuracy": 1}


class Lists(InFolder):
    def test_a_list_is_loaded_in_order(self):
        first_model([numpy.full(2, index) for index in range(12)] + [numpy.float32(12)])
        model = [numpy.zeros(2, "int64") for _ in range(12)] + [numpy.float32(0)]
        exchange(model)
        self.assertEqual([array.max() for array in model], list(range(13)))

    def test_flower(self):
        with task_variables(PARAMS=None, OUTPUT="params", ROUND=0):
            fedsub.flower(Client())
        for client, config, step in [
            (Client(), {"step": 2}, 6),
            (Client, lambda number: {"step": number}, 109),
        ]:
            with task_variables(ROUND=3, CLIENT=100):
                fedsub.flower(client, config)
            same(
                load_file("update"),
                {f"arr_{i}": torch.full([2], 1.0 * i + step) for i in range(12)},
            )
            self.assertEqual(result(), {"metrics": {"loss": 0.5, "note": "text"}, "samples": 7})
        with task_variables(PARAMS="update", OUTPUT=None):
            fedsub.flower(Client())
        self.assertEqual(result(), {"metrics": {"loss": 119, "accuracy": 1}, "samples": 7})
        save_file({"w": torch.ones(1)}, "params")
        with task_variables(), self.assertRaisesRegex(fedsub.Error, "by position"):
            fedsub.flower(Client())


class Schedules(InFolder):
    def test_a_schedule_follows_the_round(self):
        kinds = torch.optim.lr_scheduler
        for make in (
            lambda optimizer: kinds.StepLR(optimizer, 2, 0.5),
            lambda optimizer: kinds.OneCycleLR(optimizer, 1, total_steps=12),
            lambda optimizer: kinds.SequentialLR(
                optimizer, [kinds.LinearLR(optimizer), kinds.CosineAnnealingLR(optimizer, 8)], [4]
            ),
        ):
            model = network()
            plain, moved = (make(torch.optim.SGD(model.parameters(), 1, 0.9)) for _ in range(2))

            def three_rates(scheduler):
                rates = []
                for _ in range(3):
                    rates.append(scheduler.optimizer.param_groups[0]["lr"])
                    scheduler.optimizer.step()
                    scheduler.step()
                return rates

            want = {number: three_rates(plain) for number in (1, 2, 3, 4)}
            for number in (3, 3, 4, 1, 2):
                with task_variables(PARAMS=None, OUTPUT=None, ROUND=number, ROUNDS=4):
                    for task in fedsub.rounds(model):
                        task.schedule(moved, 3)
                        self.assertEqual((task.rounds, three_rates(moved)), (4, want[number]))
                        task.submit()
