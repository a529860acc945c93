"""Weight files and folders of any format."""

from __future__ import annotations

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from .arrays import _as_numpy, _as_torch, _dense
from .checkpoint import _open_torch
from .messages import Error, _some
from .safetensors_file import _save_safetensors, _Stored

# A folder's weights, in order of preference.
_WEIGHT_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "adapter_model.safetensors",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.bin",
)
_WEIGHT_PATTERNS = ("*.index.json", "*.safetensors", "*.pt", "*.pth", "*.bin", "*.ckpt", "*.npz")


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Mapping[str, Any]]:
    """Give the tensors of a file or a folder by name. Their values are read when they are used."""
    with contextlib.ExitStack() as files:

        def open_file(file: str | Path) -> Mapping[str, Any]:
            return _open(files.enter_context(open(file, "rb")), str(file))

        path = str(_weights_in(Path(path))) if os.path.isdir(path) else path
        if not path.endswith(".index.json"):
            yield open_file(path)
            return
        weights = Path(path)
        shard_of = _read_index(weights)
        shards = {name: open_file(weights.parent / name) for name in sorted(set(shard_of.values()))}
        if absent := [name for name, shard in shard_of.items() if name not in shards[shard]]:
            raise Error(f"{weights} names tensors that their shards lack: {_some(absent)}")
        yield {name: shards[shard][name] for name, shard in shard_of.items()}


def _weights_in(folder: Path) -> Path:
    """Return a folder's weight file, or the index of its shards."""
    for pattern in (*_WEIGHT_NAMES, *_WEIGHT_PATTERNS):
        found = sorted(folder.glob(pattern))
        if len(found) > 1:
            raise Error(f"{folder} has both {found[0].name} and {found[1].name}; keep one model")
        if found:
            return found[0]
    raise Error(f"{folder} has no weights, such as model.safetensors")


def _read_index(path: Path) -> dict[str, str]:
    """Return the name of each tensor's shard."""
    try:
        shard_of = dict(json.loads(path.read_bytes())["weight_map"])
        shards = set(map(Path, shard_of.values()))
    except (ValueError, KeyError, TypeError) as error:
        raise Error(f"{path} is a damaged index of shards: {error!r}") from None
    for shard in shards:
        if shard.is_absolute() or ".." in shard.parts or not (path.parent / shard).is_file():
            raise Error(f"{path} names the shard {shard}, which is not in its folder")
    return shard_of


def _open(file: BinaryIO, path: str) -> Mapping[str, Any]:
    """Return a weight file's tensors by name. Its content tells its format."""
    head = file.read(9)
    length = int.from_bytes(head[:8], "little")
    if head[8:] == b"{" and length < os.fstat(file.fileno()).st_size:
        try:
            table = json.loads(b"{" + file.read(max(length - 1, 0)))
            table.pop("__metadata__", None)
            return {name: _Stored(file, 8 + length, entry) for name, entry in table.items()}
        except (ValueError, KeyError, TypeError) as error:
            raise Error(f"{path} has a damaged safetensors header: {error!r}") from None
    if head.startswith(b"\x80"):
        return _open_torch(path, mappable=False)
    if not head.startswith(b"PK\x03\x04"):
        raise Error(f"{path} is not a whole safetensors, torch or npz file")
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    if any(member.filename.endswith("/data.pkl") for member in members):
        # torch maps a compressed file without complaint, and gets wrong values.
        return _open_torch(path, all(m.compress_type == zipfile.ZIP_STORED for m in members))
    import numpy

    file.seek(0)
    lazy: Mapping[str, Any] = numpy.load(file, allow_pickle=False)
    return lazy


def _save(arrays: Mapping[str, Any], path: str) -> None:
    extension = os.path.splitext(path)[1].lower()
    if extension == ".npz":
        import numpy

        with zipfile.ZipFile(path, "w") as archive:  # savez cannot take a tensor named "file"
            for name, array in arrays.items():
                with archive.open(name + ".npy", "w", force_zip64=True) as member:
                    numpy.save(member, _dense(_as_numpy(array)), allow_pickle=False)
    elif extension in (".pt", ".pth", ".bin", ".ckpt"):
        import torch

        torch.save({name: _as_torch(array) for name, array in arrays.items()}, path)
    else:
        _save_safetensors(arrays, path)
