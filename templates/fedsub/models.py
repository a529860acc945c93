"""A script's model: a torch module, or a dict or list of arrays."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .arrays import _clone, _identity, _is_array, _is_tensor, _is_writable
from .messages import Error
from .names import _plain

_NO_VALUES = (
    "DeepSpeed's ZeRO-3 leaves parameters so. Use stage 2 or FSDP, or give rounds a dict of whole "
    "tensors, and copy it to and from the model inside deepspeed.zero.GatheredParameters"
)


def _is_module(model: Any) -> bool:
    return hasattr(model, "state_dict") and hasattr(model, "load_state_dict")


def _unwrapped(model: Any) -> Any:
    """Return the module inside DistributedDataParallel, FSDP and torch.compile."""
    children = getattr(model, "_modules", {})
    for name, child in children.items():
        if len(children) == 1 and _plain(name + ".x") == "x":
            return _unwrapped(child)
    return model


def _state(model: Any) -> Any:
    """Return the model's entries by name, as they are now."""
    if _is_module(model):
        return model.state_dict()
    if isinstance(model, (list, tuple)):
        model = {f"arr_{index}": value for index, value in enumerate(model)}  # as numpy.savez does
    if not isinstance(model, Mapping):
        raise Error(
            f"a model is a torch module, or a dict or list of arrays, not a {type(model).__name__}"
        )
    for name, value in model.items():
        if not isinstance(name, str) or not _is_array(value):
            raise Error(
                f"the model's entry {name!r} is a {type(value).__name__}; "
                "a dict must map strings to torch tensors or numpy arrays, and a list hold them"
            )
    return model


def _arrays(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a state's arrays, without a module's extra state."""
    arrays = {name: value for name, value in state.items() if _is_array(value)}
    if not arrays:
        raise Error("the model has no tensors")
    return arrays


def _usable(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arrays apart from autograd, and refuse those that cannot be read or written."""
    usable = dict(arrays)
    for name, value in arrays.items():
        if not _is_tensor(value):
            continue
        if hasattr(value, "local_shards"):
            raise Error(f"{name} is a ShardedTensor; have FSDP give a FULL_STATE_DICT")
        if value.is_sparse or value.is_quantized or value.is_meta:
            raise Error(f"{name} is sparse, quantized or meta; pass plain tensors")
        usable[name] = value.detach()
    return usable


def _members(model: Any, kind: str) -> Iterator[tuple[str, Any, str]]:
    """Yield the plain name, owner and attribute of each of "_parameters" or "_buffers"."""
    if not hasattr(model, "named_modules"):
        return
    for prefix, module in model.named_modules(remove_duplicate=False):
        for attribute, value in getattr(module, kind).items():
            if value is not None:
                yield _plain(f"{prefix}.{attribute}" if prefix else attribute), module, attribute


def _parameters(model: Any) -> dict[str, Any]:
    """Return the tensors that may be trained, by their plain names."""
    if _is_module(model):
        members = _members(model, "_parameters")
        return {name: owner._parameters[attribute] for name, owner, attribute in members}
    if "torch" not in sys.modules:
        return {}
    return {_plain(name): value for name, value in _state(model).items() if _is_tensor(value)}


def _buffer_names(model: Any) -> set[str]:
    return {name for name, _, _ in _members(model, "_buffers")}


def _require_values(model: Any, arrays: Mapping[str, Any]) -> None:
    """Refuse a model whose values are elsewhere, since its run would finish and learn nothing."""
    parameters = _parameters(model)
    for name, array in arrays.items():
        true_size = getattr(parameters.get(_plain(name)), "ds_numel", 0)
        if true_size and not array.numel():
            raise Error(f"{name} has no values. {_NO_VALUES}")
    if not any(math.prod(array.shape) for array in arrays.values()):
        raise Error(f"the model has no values: every tensor is empty. {_NO_VALUES}")


def _make_writable(model: Any, state: Any, names: Iterable[str]) -> None:
    """Replace the named arrays that cannot be written in place, in the model and in its state."""
    stuck = {_identity(state[name]) for name in names if not _is_writable(state[name])}
    if not stuck:
        return
    if isinstance(model, tuple):
        raise Error("the model is a tuple with arrays that cannot be written; pass a list")
    owners = {
        name: (getattr(owner, kind), attribute)
        for kind in ("_parameters", "_buffers")
        for name, owner, attribute in _members(model, kind)
    }
    copies: dict[Any, Any] = {}  # tied weights stay tied
    for index, (name, old) in enumerate(list(state.items())):
        identity = _identity(old)
        if identity not in stuck:
            continue
        if _plain(name) in owners:
            members, attribute = owners[_plain(name)]
            if identity not in copies:
                copies[identity] = _replacement(members[attribute])
            members[attribute] = copies[identity]
        elif identity not in copies:
            copies[identity] = _replacement(old)
        state[name] = copies[identity]
        if isinstance(model, list):
            model[index] = copies[identity]


def _replacement(old: Any) -> Any:
    new = _clone(old)
    if not _is_tensor(old):
        return new
    parameter = sys.modules["torch"].nn.Parameter
    if old.requires_grad and old.is_leaf and not old.is_inference():
        old.data = new  # an optimizer may hold the old one
        return old
    return parameter(new, old.requires_grad) if isinstance(old, parameter) else new
