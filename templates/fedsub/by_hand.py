"""The checks that fedsub would make, for a script that runs without it."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from .arrays import _dense, _dtype, _is_tensor, _memory
from .messages import Error, _say
from .names import _match, _require_covered, _require_shape
from .safetensors_file import _dtype_code

_CHUNK = 1 << 17  # values that are checked at a time


class _Summary:
    """What the check of an update needs to know about one of the model's tensors."""

    def __init__(self, name: str, array: Any) -> None:
        _dtype_code(name, array)
        dense = _dense(array)
        self.shape = tuple(dense.shape)
        self.checksum = zlib.crc32(_memory(dense))
        self.infinities = dict(_infinities(name, dense))


def _infinities(name: str, dense: Any) -> Iterator[tuple[int, bytes]]:
    """Yield the start of each chunk that has infinities, and a byte for each of its values.

    The byte is 1 for infinity, 2 for its negative, and otherwise 0. NaN is refused.
    """
    if "float" not in _dtype(dense):
        return
    library = sys.modules["torch" if _is_tensor(dense) else "numpy"]
    values = dense.reshape(-1)
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK]
        if _dtype(chunk).startswith("float8"):
            chunk = chunk.float()
        if library.isfinite(chunk).all():
            continue
        if library.isnan(chunk).any():
            raise Error(f"{name} holds NaN, so fedsub would refuse the model")
        marks = library.isposinf(chunk) * 1 + library.isneginf(chunk) * 2
        yield start, bytes(marks.tolist())


def _summarize(arrays: Mapping[str, Any]) -> dict[str, _Summary]:
    return {name: _Summary(name, array) for name, array in arrays.items()}


def _check_update(before: Mapping[str, _Summary], arrays: Mapping[str, Any]) -> None:
    names = _match(arrays, before)
    _require_covered(arrays, names.values())
    changed = False
    for name, own in names.items():
        old, new = before[name], _Summary(name, arrays[own])
        _require_shape(name, old, new)
        for start, marks in new.infinities.items():
            allowed = old.infinities.get(start, bytes(len(marks)))
            if any(mark and mark != earlier for mark, earlier in zip(marks, allowed)):
                raise Error(f"{name} holds a new infinity, so fedsub would refuse the update")
        changed = changed or new.checksum != old.checksum
    if not changed:
        _say("the model is unchanged; if this script trains, check that it trains what it submits")
