"""The safetensors format."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from .arrays import _copy, _dense, _dtype, _is_tensor, _memory
from .messages import Error

# The names that torch and numpy share for safetensors' types, and their sizes.
_DTYPES = {
    "F64": ("float64", 8),
    "F32": ("float32", 4),
    "F16": ("float16", 2),
    "BF16": ("bfloat16", 2),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 1),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 1),
    "BOOL": ("bool", 1),
    **{f"I{8 * size}": (f"int{8 * size}", size) for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": (f"uint{8 * size}", size) for size in (1, 2, 4, 8)},
}
_CODES = {name: code for code, (name, _) in _DTYPES.items()}
_COMPACT_JSON = json.JSONEncoder(separators=(",", ":"))


class _Stored:
    """A tensor in an open safetensors file."""

    def __init__(self, file: Any, start: int, entry: Mapping[str, Any]) -> None:
        self._dtype, size = _DTYPES[entry["dtype"]]
        self.shape = tuple(entry["shape"])
        begin, end = entry["data_offsets"]
        if begin < 0 or end - begin != size * math.prod(self.shape):
            raise ValueError("a tensor's size does not fit its shape")
        self._file, self._offset, self._size = file, start + begin, end - begin

    def read_into(self, target: Any) -> None:
        """Read straight into the target's memory if it is laid out as the file is."""
        if _is_tensor(target):
            import torch

            fits = target.device.type == "cpu" and target.is_contiguous()
            fits = fits and type(target) is torch.Tensor and _dtype(target) == self._dtype
            dtype = getattr(torch, self._dtype)
            buffer = target if fits else torch.empty(self.shape, dtype=dtype, device="cpu")
            self._read(buffer)
        else:
            import numpy

            if (
                _dtype(target) == self._dtype
                and target.flags.c_contiguous
                and target.dtype.isnative
            ):
                buffer = self._read(target)
            elif self._dtype == "bfloat16":  # numpy lacks it; it is a float32's upper half
                halves = self._read(numpy.empty(self.shape, "uint16"))
                buffer = (halves.astype("uint32") << numpy.uint32(16)).view("float32")
            elif self._dtype.startswith("float8"):
                raise Error(f"numpy cannot hold the model's {self._dtype}; pass torch tensors")
            else:
                buffer = self._read(numpy.empty(self.shape, self._dtype))
        if buffer is not target:
            _copy(buffer, target)

    def read(self, as_tensor: bool) -> Any:
        """Return the values in new memory."""
        if as_tensor:
            import torch

            array = torch.empty(self.shape, dtype=getattr(torch, self._dtype), device="cpu")
        else:
            import numpy

            array = numpy.empty(self.shape, "float32" if self._dtype == "bfloat16" else self._dtype)
        self.read_into(array)
        return array

    def _read(self, dense: Any) -> Any:
        self._file.seek(self._offset)
        if self._size and self._file.readinto(_memory(dense)) != self._size:
            raise Error(f"{self._file.name} is cut off")
        return dense


def _dtype_code(name: str, array: Any) -> str:
    if _dtype(array) not in _CODES:
        raise Error(f"{name} has the dtype {_dtype(array)}, which cannot be averaged")
    return _CODES[_dtype(array)]


def _save_safetensors(arrays: Mapping[str, Any], path: str) -> None:
    """Write one tensor at a time. Tied weights go under each of their names."""
    codes = {name: _dtype_code(name, array) for name, array in arrays.items()}
    order = sorted(arrays, key=lambda name: -_DTYPES[codes[name]][1])  # so that each is aligned
    table: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name in order:
        shape = list(arrays[name].shape)
        begin, end = end, end + _DTYPES[codes[name]][1] * math.prod(shape)
        table[name] = {"dtype": codes[name], "shape": shape, "data_offsets": [begin, end]}
    header = _COMPACT_JSON.encode(table).encode()
    header += b" " * (-len(header) % 8)
    with open(path, "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for name in order:
            dense = _dense(arrays[name])
            file.write(_memory(dense))
