"""The names of tensors."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from .arrays import _identity
from .messages import Error, _some

_WRAPPER_PARTS = ("module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


@functools.lru_cache(maxsize=None)  # a round asks about each tensor many times
def _plain(name: str) -> str:
    """Return a name without what DistributedDataParallel, FSDP and torch.compile add to it."""
    *path, last = name.split(".")
    return ".".join([*(part for part in path if part not in _WRAPPER_PARTS), last])


def _match(arrays: Mapping[str, Any], wanted: Iterable[str], advice: str = "") -> dict[str, str]:
    """Map each name of the global model to the script's name for the same tensor."""
    own = {_plain(name): name for name in arrays}
    names = {name: name if name in arrays else own.get(_plain(name), "") for name in wanted}
    if absent := [name for name, found in names.items() if found not in arrays]:
        raise Error(f"the global model has tensors that this one lacks: {_some(absent)}{advice}")
    return names


def _require_covered(arrays: Mapping[str, Any], matched: Iterable[str], advice: str = "") -> None:
    """Refuse arrays that the global model lacks. It may hold just one of two tied names."""
    covered = {_identity(arrays[name]) for name in matched if name in arrays}
    if extra := sorted(name for name in arrays if _identity(arrays[name]) not in covered):
        raise Error(f"this model has tensors that the global one lacks: {_some(extra)}{advice}")


def _require_shape(name: str, source: Any, target: Any) -> None:
    if tuple(source.shape) != tuple(target.shape):
        raise Error(
            f"{name} has the shape {tuple(source.shape)} in the global model, "
            f"and {tuple(target.shape)} in this one"
        )
