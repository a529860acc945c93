"""The Python half of TestWithTheRealLibraries. Usage: test_libraries.py write|judge FOLDER"""

import json
import os
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

TYPES = {
    "F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "BOOL": "bool",
    "I64": "int64", "I32": "int32", "I16": "int16", "I8": "int8",
    "U32": "uint32", "U16": "uint16", "U8": "uint8",
    "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2",
}  # fmt: skip


class Counted(nn.Linear):
    calls = 0

    def get_extra_state(self):
        return {"calls": self.calls}

    def set_extra_state(self, state):
        self.calls = state["calls"]


class Command:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def network():
    return nn.Sequential(Counted(3, 4), nn.BatchNorm1d(4), nn.utils.spectral_norm(nn.Linear(4, 2)))


def write(folder):
    good, bad = folder / "good", folder / "bad"
    good.mkdir()
    bad.mkdir()
    torch.manual_seed(0)
    big, holed = torch.randn(1100, 1003), torch.tensor([[1.0, torch.nan, 2.0], [3.0, 4.0, 5.0]])
    views = {
        "transposed": big.t(),
        "columns": big[:, 5:9],
        "sparse_steps": big[::7, ::300],
        "windows": big[0].unfold(0, 100, 3),
        "channels_last": torch.randn(40, 30, 9, 9)
        .half()
        .contiguous(memory_format=torch.channels_last),
        "beside_nan": holed[:, ::2],
        "negated": torch.randn(5, dtype=torch.complex64).conj().imag,
    }
    torch.save(views, good / "views.pt")
    torch.save(
        {k: v for k, v in views.items() if k != "negated"},
        good / "legacy.pt",
        _use_new_zipfile_serialization=False,
    )
    rare = [torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.uint64]
    rare = {str(d): (big[0, :50].abs() * 20).to(d) for d in rare}
    torch.save(rare, good / "rare.pt")
    save_file(rare, good / "rare.safetensors")
    array = big.numpy()
    np.savez_compressed(
        good / "packed.npz",
        f=array[:300].T.astype(">f4"),
        zeros=np.zeros(2_000_000),
        none=np.zeros(0),
    )
    model = network()
    model[0].calls = 7
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(5, 3)).sum().backward()
    optimizer.step()
    extras = {"epoch": 2**40, "config": {"lr": 0.1, "sizes": (1, [None, True, "ü"])}}
    extras["config"]["seeds"] = {2**64 - 1: [2**63, -(2**63) - 1, 2**127]}
    torch.save(
        {**extras, "optimizer": optimizer.state_dict(), "state_dict": model.state_dict()},
        good / "wrapped.ckpt",
    )
    embedding = torch.randn(1000, 100)
    torch.save({"embed": embedding, "other": big[0].clone(), "head": embedding}, good / "tied.pt")

    torch.save({"w": big[0], "x": Command(folder / "ran")}, bad / "code.pt")
    torch.save({"generator": {"w": holed[1]}, "critic": {"w": holed[1]}}, bad / "two_models.pt")
    torch.save(holed, bad / "tensor.pt")
    torch.save(nn.LazyLinear(2).state_dict(), bad / "lazy.pt")
    torch.save([holed], bad / "list.pt")
    torch.save({"w": torch.empty(2, device="meta")}, bad / "meta.pt")
    torch.save({"w": torch.ones(1).expand(1 << 40)}, bad / "bomb.pt")
    torch.save({"w": holed[:, 1:]}, bad / "nan_view.pt")
    torch.save({"fine": holed[0, :1], "a": holed, "b": holed}, bad / "nan_tied.pt")
    torch.jit.save(torch.jit.trace(nn.Linear(1, 1), torch.ones(1)), bad / "script.pt")
    np.savez_compressed(bad / "nan.npz", w=np.array([1, np.nan], ">f4"))
    np.savez(bad / "text.npz", w=np.array(["a"]))
    np.save(bad / "single.npy", array[0])


def load(path, **options):
    if path.suffix == ".safetensors":
        return load_file(path)
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return {
                k: torch.from_numpy(v.astype(v.dtype.newbyteorder("="))) for k, v in arrays.items()
            }
    return torch.load(path, weights_only=True, **options)


def judge(folder):
    warnings.simplefilter("error")
    for entry in json.loads((folder / "manifest.json").read_text()):
        path = Path(entry["Path"])
        if entry["Format"] != "safetensors":
            with zipfile.ZipFile(path) as archive:
                assert archive.testzip() is None, path
        for state in load(path), load(path, mmap=True):
            for key in "state_dict", "model", "model_state_dict":
                state = state.get(key, state)
            tensors = {k: v for k, v in state.items() if isinstance(v, torch.Tensor)}
            assert {k: v.double().flatten().tolist() for k, v in tensors.items()} == entry[
                "Values"
            ], path
            assert all(
                v.dtype == getattr(torch, TYPES[entry["Types"][k]]) for k, v in tensors.items()
            ), path

    for source in (folder / "good").iterdir():
        want, got = load(source), load(folder / source.name)
        if source.name == "wrapped.ckpt":
            assert got.keys() == {"state_dict", "epoch", "config"}
            assert (got["epoch"], got["config"]) == (want["epoch"], want["config"])
            want, got, model = want["state_dict"], got["state_dict"], network()
            model.load_state_dict(got)
            assert model[0].calls == 7 and got._metadata == want._metadata
            del want["0._extra_state"], got["0._extra_state"]
        assert list(got) == list(want), source
        for name, tensor in want.items():
            assert got[name].dtype == tensor.dtype and torch.equal(
                got[name].double(), tensor.double()
            ), (source, name)


if __name__ == "__main__":
    {"write": write, "judge": judge}[sys.argv[1]](Path(sys.argv[2]))
