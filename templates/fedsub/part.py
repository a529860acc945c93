"""The part of a model that is exchanged."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .arrays import _identity
from .messages import Error, _say, _some
from .models import _members, _parameters
from .names import _plain
from .pretrained import _adapter_names


class _Part(NamedTuple):
    """What becomes of a model's tensors, by their plain names."""

    unshared: set[str]  # those that stay with the worker
    personal: set[str]  # those of them that are kept for each client
    adapter: dict[str, str]  # peft's saved name for each of its tensors

    def renamed(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        return {self.adapter.get(_plain(name), name): array for name, array in arrays.items()}

    def shared(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        kept = {name: array for name, array in arrays.items() if _plain(name) not in self.unshared}
        return self.renamed(kept)

    def own(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        plain = {_plain(name): array for name, array in arrays.items()}
        return {name: array for name, array in plain.items() if name in self.personal}


def _globs(keyword: str, value: str | Iterable[str]) -> list[str]:
    globs = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(glob, str) for glob in globs):
        raise Error(f"{keyword}= takes a glob such as 'head.*' or a list of them, not {value!r}")
    return globs


def _choose_part(
    model: Any, arrays: Mapping[str, Any], only: list[str] | None, local: list[str], adapter: bool
) -> _Part:
    if only is None and not local and not adapter:
        return _Part(set(), set(), {})
    saved = _adapter_names(model, arrays) if adapter else {}
    plain = {_plain(name): array for name, array in arrays.items()}
    if adapter and only in (None, ["trainable"]):
        chosen = set(saved)
    elif only is None:
        chosen = set(plain)
    elif only == ["trainable"]:
        chosen = _with_twins(plain, _trainable(model, plain))
    else:
        chosen = _with_twins(plain, _matching("only", only, saved or plain))
    personal = _with_twins(plain, _matching("local", local, plain))
    if not chosen - personal:
        raise Error("only= and local= leave no tensor to exchange")
    return _Part(plain.keys() - (chosen - personal), personal, saved)


def _matching(keyword: str, globs: list[str], names: Iterable[str]) -> set[str]:
    chosen = set()
    for glob in globs:
        found = [name for name in names if fnmatch.fnmatchcase(name, glob)]
        if not found:
            raise Error(f"{keyword}={glob!r} matches no tensor; there are {_some(list(names))}")
        chosen.update(found)
    return chosen


def _with_twins(arrays: Mapping[str, Any], names: set[str]) -> set[str]:
    tied = {_identity(arrays[name]) for name in names}
    return {name for name, array in arrays.items() if _identity(array) in tied}


def _trainable(model: Any, arrays: Mapping[str, Any]) -> set[str]:
    """Return the parameters that require a gradient, and the buffers of their own modules."""
    names = {name for name, value in _parameters(model).items() if value.requires_grad}
    if not names:
        raise Error('only="trainable" found no tensor that requires a gradient; give globs')
    if unnamed := sorted(names - arrays.keys()):
        raise Error(
            f"these trainable tensors are not in the state_dict: {_some(unnamed)}; "
            "give globs as only=, or under FSDP set use_orig_params=True"
        )
    layers = {name.rpartition(".")[0] for name in names}
    for name, _, _ in _members(model, "_buffers"):
        if name in arrays and name.rpartition(".")[0] in layers:
            names.add(name)
    return names


def _advise_if_mostly_frozen(model: Any) -> None:
    parameters = {id(value): value for value in _parameters(model).values()}.values()
    total = sum(value.numel() for value in parameters)
    trainable = sum(value.numel() for value in parameters if value.requires_grad)
    if 0 < trainable < total / 2:
        _say(
            f"only {trainable:,} of the model's {total:,} parameters are trainable, yet all are "
            'exchanged; use fedsub.rounds(model, only="trainable")'
        )
