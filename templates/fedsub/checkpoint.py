"""Files of torch.save. The model is found in them by the rule that fedsub's averaging follows."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from .arrays import _is_tensor
from .messages import Error

_WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "module", "net")
_MAX_DEPTH = 4


def _open_torch(path: str, mappable: bool) -> Mapping[str, Any]:
    import torch

    options: dict[str, Any] = {"map_location": "cpu", "weights_only": True}
    if mappable and "mmap" in inspect.signature(torch.load).parameters:
        options["mmap"] = True
    state = torch.load(path, **options)
    if not isinstance(state, Mapping):
        raise Error(f"{path} holds a {type(state).__name__}, not a dict; save model.state_dict()")
    for _ in range(_MAX_DEPTH):
        inner = _unwrap(state)
        if inner is None:
            return _tensors_of(state)
        state = inner
    raise Error(f"the tensors are over {_MAX_DEPTH} dicts deep; save model.state_dict()")


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, Mapping) and any(map(_is_tensor, value.values()))


def _holds_wrapper(value: Any) -> bool:
    return isinstance(value, Mapping) and any(_holds_tensors(value.get(key)) for key in _WRAPPERS)


def _unwrap(state: Mapping[Any, Any]) -> Any:
    """Return the inner dict that has the model, or None if this one is the state_dict."""
    for inner in map(state.get, _WRAPPERS):
        if _holds_tensors(inner) or _holds_wrapper(inner):
            return inner
    if _holds_tensors(state):
        return None
    candidates: dict[int, str] = {}  # one dict under two keys counts once
    for key, value in state.items():
        if isinstance(key, str) and _holds_tensors(value):
            candidates.setdefault(id(value), key)
    keys = list(candidates.values())
    if len(keys) > 1:
        raise Error(
            f'both "{keys[0]}" and "{keys[1]}" hold tensors; '
            'save one state_dict, or put it under "state_dict"'
        )
    return state[keys[0]] if keys else None


def _hides_tensors(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_hides_tensors, value.values()))
    if isinstance(value, (list, tuple)):
        return any(map(_hides_tensors, value))
    return _is_tensor(value)


def _tensors_of(state: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a state_dict's tensors, and refuse an entry that could hold weights too."""
    tensors = {}
    for name, value in state.items():
        if isinstance(name, str) and _is_tensor(value):
            tensors[name] = value.detach()
        elif _hides_tensors(value) and not str(name).endswith("_extra_state"):
            raise Error(
                f"the entry {name!r} is not a named tensor; "
                'save model.state_dict(), alone or under "state_dict"'
            )
    return tensors
