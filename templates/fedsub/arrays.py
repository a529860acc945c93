"""Single arrays, of torch or of numpy."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return _is_tensor(value) or bool(numpy and isinstance(value, (numpy.ndarray, numpy.generic)))


def _is_sharded(array: Any) -> bool:
    """Report whether this is a DTensor, of which each process holds a piece."""
    return hasattr(array, "to_local")


def _piece(array: Any) -> Any:
    return array.to_local() if _is_sharded(array) else array


def _identity(array: Any) -> Any:
    """Return a value that is equal for tied weights."""
    if not _is_tensor(array) or not array.numel() or array.is_meta or array.is_sparse:
        return id(array)
    piece = _piece(array)
    # An empty piece has no address, and yet every process must find the same ties.
    memory = piece.data_ptr() if piece.numel() else piece.untyped_storage()._cdata
    return piece.device, memory, array.shape, array.stride()


def _gathered(arrays: dict[str, Any], keep: bool) -> dict[str, Any]:
    """Return the arrays whole. Every process must take part, even if it will not keep them."""
    whole = {}
    for name, array in arrays.items():
        if _is_sharded(array):
            full = array.full_tensor()
            if keep:
                whole[name] = full.cpu()  # the whole model may not fit the GPU
        elif keep:
            whole[name] = array
    return whole


def _scatter(whole: Any, target: Any) -> None:
    """Copy this process's piece of a tensor into a DTensor."""
    # It has had several homes in torch, and is always beside the class.
    distribute = sys.modules[type(target).__module__].distribute_tensor
    pieces = distribute(whole.to(target.device), target.device_mesh, target.placements)
    target.to_local().copy_(pieces.to_local())


def _is_writable(array: Any) -> bool:
    """Report whether new values can be written into the array's own memory."""
    if not _is_tensor(array):
        return bool(array.flags.writeable)
    if array.is_inference() and not sys.modules["torch"].is_inference_mode_enabled():
        return False
    if _is_sharded(array) or not array.numel():
        return True
    reach = 1  # values share memory, as after expand, if a stride is within the smaller ones' reach
    for stride, size in sorted(zip(array.stride(), array.shape)):
        if size > 1 and stride < reach:
            return False
        reach += stride * (size - 1)
    return True


def _clone(array: Any) -> Any:
    """Return a writable copy."""
    if _is_tensor(array):
        return array.detach().clone(memory_format=sys.modules["torch"].contiguous_format)
    return sys.modules["numpy"].array(array)


def _copy(source: Any, target: Any) -> None:
    if _is_sharded(target):
        _scatter(_as_torch(source), target)
    elif _is_tensor(target):
        target.copy_(_as_torch(source))
    else:
        target[...] = _as_numpy(source)


def _as_torch(array: Any) -> Any:
    import torch

    return array if _is_tensor(array) else torch.from_numpy(_dense(array))


def _as_numpy(array: Any) -> Any:
    if not _is_tensor(array):
        return array
    lacking = _dtype(array) == "bfloat16" or _dtype(array).startswith("float8")
    return (array.float() if lacking else array).detach().cpu().numpy()


def _dtype(array: Any) -> str:
    return _dtype_name(array.dtype)


@functools.lru_cache(maxsize=None)  # numpy works the name out anew each time
def _dtype_name(dtype: Any) -> str:
    return str(dtype.name) if hasattr(dtype, "name") else str(dtype).rpartition(".")[2]


def _dense(array: Any) -> Any:
    """Return the array itself if its bytes are in main memory in row order, or else such a copy."""
    if _is_tensor(array):
        return array.cpu().resolve_neg().contiguous()
    return sys.modules["numpy"].asarray(array, array.dtype.newbyteorder("="), order="C")


def _memory(dense: Any) -> Any:
    """Return a dense array's bytes in place. They are valid only as long as the array lives."""
    if not _is_tensor(dense):
        return dense.reshape(-1).view("uint8")
    size = dense.numel() * dense.element_size()
    return (ctypes.c_char * size).from_address(dense.data_ptr()) if size else bytearray()
