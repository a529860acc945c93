"""fedsub.py against the files that torch, numpy and safetensors read and write."""

import copy
import json
import os
import tempfile
import tracemalloc
import unittest
import zipfile
from unittest import mock

import numpy
import safetensors.numpy
import safetensors.torch
import torch

import fedsub


def save_npz(state, path):
    with open(path, "wb") as file:
        numpy.savez_compressed(file, **{name: value.numpy() for name, value in state.items()})


def load_npz(path):
    with numpy.load(path) as arrays:
        return {name: torch.from_numpy(value) for name, value in arrays.items()}


def save_deflated(state, path):
    torch.save(state, "stored")
    with zipfile.ZipFile("stored") as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))


WRITERS = {
    "safetensors": safetensors.torch.save_file,
    "pt": torch.save,
    "legacy": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "wrapped": lambda state, path: torch.save({"epoch": 3, "state_dict": state}, path),
    "deflated": save_deflated,
    "npz": save_npz,
}
READERS = {"safetensors": safetensors.torch.load_file, "pt": torch.load, "npz": load_npz}


def network():
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
    model(torch.randn(4, 2, 5, 5))
    return model


def tied():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    model[1].weight = model[0].weight
    return model


def train(model, extension="safetensors", submit=lambda task: task.submit()):
    """Do one task from the file "params", and return the update and the result."""
    output = "update." + extension
    with mock.patch.dict(
        os.environ, FEDSUB_PARAMS="params", FEDSUB_OUTPUT=output, FEDSUB_RESULT="result"
    ):
        for task in fedsub.rounds(model):
            submit(task)
    with open("result") as result:
        return READERS[extension](output), json.load(result)


def same(got, want):
    torch.testing.assert_close(dict(got), dict(want), rtol=0, atol=0, check_stride=False)


class InFolder(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(1)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)


class Models(InFolder):
    def test_every_format_in_and_out(self):
        want = network().state_dict()
        for kind, write in WRITERS.items():
            write(want, "params")
            for extension in READERS:
                module = network().to(memory_format=torch.channels_last)
                parameters = dict(network().state_dict(keep_vars=True))
                arrays = {k: v.numpy().copy(order="F") for k, v in network().state_dict().items()}
                for model in (module, parameters, arrays):
                    with self.subTest(read=kind, write=extension, model=type(model)):
                        same(train(model, extension)[0], want)
                same(module.state_dict(), want)

    def test_every_dtype_and_odd_shape(self):
        names = [
            "float64",
            "float32",
            "float16",
            "bfloat16",
            "int64",
            "int32",
            "int16",
            "int8",
            "uint8",
            "bool",
        ]
        want = {name: (torch.rand(3) * 100).to(getattr(torch, name)) for name in names}
        want.update({"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 2), "é/x": torch.ones(1)})
        safetensors.torch.save_file(want, "params")
        for extension in ("safetensors", "pt"):
            same(train({k: torch.zeros_like(v) for k, v in want.items()}, extension)[0], want)
        want["bfloat16"] = want["bfloat16"].float()
        arrays = {name: numpy.zeros_like(value.numpy()) for name, value in want.items()}
        arrays["scalar"] = numpy.float32(0)
        arrays["float64"] = arrays["float64"].astype(">f8")
        for extension in READERS:
            same(train(arrays, extension)[0], want)

    def test_loading_converts_and_keeps_the_parameters(self):
        want = torch.nn.Linear(2, 2).bfloat16().state_dict()
        safetensors.torch.save_file(want, "params")
        model = torch.nn.Linear(2, 2)
        weight = model.weight
        train(model)
        self.assertIs(model.weight, weight)
        same(model.state_dict(), {name: value.float() for name, value in want.items()})

    def test_a_module_that_hands_out_copies(self):
        class Copying(torch.nn.Linear):
            def state_dict(self):
                return copy.deepcopy(super().state_dict())

        want = torch.nn.Linear(2, 2).state_dict()
        safetensors.torch.save_file(want, "params")
        same(train(Copying(2, 2))[0], want)

    def test_tied_weights(self):
        want = tied()
        for write in (
            safetensors.torch.save_model,
            lambda m, path: torch.save(m.state_dict(), path),
        ):
            write(want, "params")
            names = READERS["pt" if zipfile.is_zipfile("params") else "safetensors"](
                "params"
            ).keys()
            model = tied()
            for submitted in (model, {k: v.clone() for k, v in want.state_dict().items()}):
                update, _ = train(model, submit=lambda task, m=submitted: task.submit(m))
                same(update, {name: want.state_dict()[name] for name in names})
            same(model.state_dict(), want.state_dict())

    def test_wrappers_and_buffers(self):
        want = network().state_dict()
        torch.save(want, "params")
        inner = network()
        model = torch.nn.ModuleDict({"module": torch.nn.ModuleDict({"_orig_mod": inner})})
        for submitted in (model, inner, inner.state_dict()):
            update, result = train(model, submit=lambda task, m=submitted: task.submit(m))
            same(update, want)
            self.assertEqual(
                result["buffers"], ["1.running_mean", "1.running_var", "1.num_batches_tracked"]
            )

    def test_checkpoints_around_a_state_dict(self):
        want = network().state_dict()
        for checkpoint in (
            {"net": want},
            {"module": want, "history": {"loss": [1.0]}},
            {"weights": want, "epoch": 1},
            {"model": {"state_dict": want}},
            {"model": {"depth": 3}, "model_state_dict": want},
            {"rng": torch.ones(3), "ema": network().state_dict(), "model": want},
        ):
            torch.save(checkpoint, "params")
            same(train(network())[0], want)

    def test_a_wrapped_part_of_a_model(self):
        want = {"encoder.module.weight": torch.rand(2), "head._orig_mod.module": torch.rand(2)}
        torch.save(want, "params")
        same(train({"encoder.weight": torch.zeros(2), "head.module": torch.zeros(2)})[0], want)

    def test_float8(self):
        names = [f"float8_{kind}" for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")]
        want = {name: torch.tensor([0.5, -2.0]) for name in names}
        model = {name: value.to(getattr(torch, name)) for name, value in want.items()}
        with mock.patch.dict(os.environ, FEDSUB_OUTPUT="first.safetensors"):
            for task in fedsub.rounds(model):
                task.submit()
        os.rename("first.safetensors", "params")
        same(train({name: torch.zeros(2) for name in names})[0], want)
        with self.assertRaisesRegex(fedsub.Error, "numpy cannot hold"):
            train({name: numpy.zeros(2) for name in names})

    def test_refusals(self):
        safetensors.torch.save_file({"w": torch.ones(4)}, "params")
        for model, words in [
            ({"v": torch.ones(4)}, "this one lacks: w"),
            ({"w": torch.ones(4), "v": torch.ones(4)}, "the global one lacks: v"),
            ({"w": torch.ones(2, 2)}, r"w has the shape \(4,\)"),
            ({"w": [1, 2, 3, 4]}, "'w' is a list"),
            ({"w": torch.ones(4, device="meta")}, "pass plain tensors"),
            ({}, "no tensors"),
            (torch.ones(4), "not a Tensor"),
        ]:
            with self.assertRaisesRegex(fedsub.Error, words):
                train(model)
        model = {"w": torch.ones(4)}
        with self.assertRaisesRegex(fedsub.Error, "already submitted"):
            train(model, submit=lambda task: (task.submit(), task.submit()))
        with self.assertRaisesRegex(fedsub.Error, "complex64"):
            train(model, submit=lambda task: task.submit({"w": torch.ones(4) * 1j}))
        for size, words in [(os.path.getsize("params") - 1, "cut off"), (20, "not a whole")]:
            os.truncate("params", size)
            with self.assertRaisesRegex(fedsub.Error, words):
                train(model)

    def test_safetensors_are_not_copied(self):
        model = {"w": numpy.ones(1 << 22, "float32")}
        safetensors.numpy.save_file(model, "params")
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)

        def submit(task):
            task.submit()
            self.assertLess(tracemalloc.get_traced_memory()[1], model["w"].nbytes / 16)

        train(model, submit=submit)
