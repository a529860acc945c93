"""Weights on their way between the script's model and fedsub's files."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from .arrays import _clone, _copy, _gathered, _is_sharded, _is_tensor
from .files import _opened, _save
from .messages import Error, _say
from .models import (
    _arrays,
    _buffer_names,
    _is_module,
    _make_writable,
    _require_values,
    _state,
    _usable,
)
from .names import _match, _plain, _require_covered, _require_shape
from .part import _advise_if_mostly_frozen, _choose_part, _globs, _Part
from .pretrained import _is_peft, _is_transformer, _save_folder, _without_twins
from .safetensors_file import _save_safetensors, _Stored


class _Exchange:
    """A script's model, and how it takes part. It holds none of the model's tensors."""

    def __init__(
        self,
        model: Any,
        only: str | Iterable[str] | None = None,
        local: str | Iterable[str] = (),
        folder: bool | None = None,
        tokenizer: Any = None,
    ) -> None:
        self.model = model
        self.sharded = False
        self._only = None if only is None else _globs("only", only)
        self._local = _globs("local", local)
        self._tokenizer = tokenizer
        self._folder_was_chosen = folder is not None
        if folder is None:
            folder = tokenizer is not None or (self._only == ["trainable"] and _is_peft(model))
        if folder and not (_is_peft(model) or _is_transformer(model)):
            raise Error(f"a folder needs a transformers or peft model, not {type(model).__name__}")
        self._folder = folder
        self._part = _Part(set(), set(), {})
        self._params: str | None = None
        self._names: list[str] = []  # the global model's
        self._returned: dict[str, bool] = {}  # those that go back unchanged: is each a tensor?
        self._twins: set[str] = set()  # the plain names that it leaves out, being tied to others
        self._first_personal: dict[str, Any] | None = None

    def advise(self) -> None:
        if self._only is None and not self._folder and _is_module(self.model):
            _advise_if_mostly_frozen(self.model)

    def load(self, params: str | None, personal: str) -> None:
        """Write the global weights and the client's own into the model's memory."""
        state = _state(self.model)
        arrays = _arrays(state)
        adapter = self._folder and _is_peft(self.model)
        self._part = _choose_part(self.model, arrays, self._only, self._local, adapter)
        self.sharded = any(map(_is_sharded, arrays.values()))
        self._params = params
        _require_values(self.model, self._unshared_removed(arrays))
        if self._first_personal is None:  # a new client must not start from the last one's
            whole = _gathered(_usable(self._part.own(arrays)), keep=True)
            self._first_personal = {name: _host_copy(array) for name, array in whole.items()}
        sources: dict[str, Any] = {}  # by the script's names, in the order of writing

        def overlay(newer: Mapping[str, Any]) -> None:
            for name, source in newer.items():
                sources.pop(name, None)  # it must also be written after an older twin
                sources[name] = source

        with contextlib.ExitStack() as files:
            if self._part.personal:
                overlay(_by_own_name(arrays, self._first_personal))
            if params:
                overlay(self._match_global(arrays, files.enter_context(_opened(params))))
            if self._part.personal and os.path.exists(personal):
                stored = files.enter_context(_opened(personal))
                overlay(_by_own_name(arrays, self._part.own(stored)))
            self._write_into_model(state, sources)

    def _unshared_removed(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        unshared = self._part.unshared
        return {name: array for name, array in arrays.items() if _plain(name) not in unshared}

    def _match_global(self, arrays: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
        """Note how the global model's names relate to the script's, and key it by the latter."""
        own_names = self._part.renamed({name: name for name in arrays})
        shared = self._part.shared(arrays)
        names = _match(own_names, stored, self._naming_advice)
        _require_covered(shared, names.values(), self._naming_advice)
        self._names = list(names)
        self._twins = {_plain(name) for name in shared.keys() - names.values()}
        self._returned = {
            name: _is_tensor(arrays[own_names[found]])
            for name, found in names.items()
            if found not in shared
        }
        return {own_names[found]: _Deferred(stored, name) for name, found in names.items()}

    @functools.cached_property
    def _naming_advice(self) -> str:
        if _is_peft(self.model):
            return '; an adapter alone needs only="trainable", and the same peft config everywhere'
        if _is_transformer(self.model):
            return (
                "; if from_pretrained renames this checkpoint's tensors, load it in the script, "
                "leave out federate.init, and pass folder=True"
            )
        return ""

    def _write_into_model(self, state: Any, sources: Mapping[str, Any]) -> None:
        if not sources:
            return
        _usable({name: state[name] for name in sources})  # refuses what no copy would mend
        _make_writable(self.model, state, sources)
        # Every process goes in the same order, since scattering is collective.
        for name, target in _usable({name: state[name] for name in sources}).items():
            source = sources[name]
            if isinstance(source, _Deferred):
                source = source.get()
            _require_shape(name, source, target)
            if isinstance(source, _Stored):
                source.read_into(target)
            else:
                _copy(source, target)
        if not _is_module(self.model):
            return
        # The state usually is the module's memory, and then this copies nothing. It is for the
        # modules whose state_dict hands out copies.
        if not self._part.unshared:
            self.model.load_state_dict(state)
            return
        for name in list(state):  # a frozen base may be quantized, or offloaded
            if name not in sources and _plain(name) not in self._twins:
                del state[name]
        self.model.load_state_dict(state, strict=False)

    def shared(self, model: Any, keep: bool) -> dict[str, Any]:
        """Return the whole tensors that a model would send, under the script's names."""
        return _gathered(_usable(self._outgoing(model, _arrays(_state(model)))), keep)

    def _outgoing(self, model: Any, arrays: Mapping[str, Any]) -> dict[str, Any]:
        _require_values(model, self._unshared_removed(arrays))
        # Not by identity: a copy of the model has lost its ties.
        shared = self._part.shared(arrays)
        return {name: array for name, array in shared.items() if _plain(name) not in self._twins}

    def save(self, model: Any, path: str, leads: bool) -> list[str]:
        """Write an update, or the first model, and return the names of its buffers."""
        if self._folder and not self._params:
            arrays = _gathered(_usable(self._folder_arrays(model)), leads)
            if leads:
                _save_folder(self.model, arrays, self._tokenizer, path)
        else:
            arrays = self.shared(model, leads)
            if leads:
                arrays = self._under_global_names(arrays)
                _save(arrays, path)
        first_as_one_file = not self._params and self._only is None and not self._chose_format()
        if leads and first_as_one_file and _is_transformer(self.model):
            _say("the model is one file; for a folder that from_pretrained loads, pass folder=True")
        buffers = _buffer_names(model if _is_module(model) else self.model)
        buffers = {self._part.adapter.get(name, name) for name in buffers}
        return [name for name in arrays if _plain(name) in buffers]

    def _chose_format(self) -> bool:
        return self._folder or self._folder_was_chosen

    def _folder_arrays(self, model: Any) -> dict[str, Any]:
        """Return all that the library needs to load the model, whether it is shared or not."""
        arrays = {_plain(name): array for name, array in _arrays(_state(model)).items()}
        if not self._part.adapter:
            return _without_twins(arrays)
        arrays = self._part.renamed(arrays)
        saved = _match(arrays, self._part.adapter.values())
        return {name: arrays[found] for name, found in saved.items()}

    def _under_global_names(self, arrays: dict[str, Any]) -> dict[str, Any]:
        if not self._params:
            return arrays
        names = _match(arrays, [name for name in self._names if name not in self._returned])
        _require_covered(arrays, names.values())
        update = {name: arrays[found] for name, found in names.items()}
        if self._returned:
            with _opened(self._params) as stored:
                for name, as_tensor in self._returned.items():
                    source = stored[name]
                    update[name] = source.read(as_tensor) if isinstance(source, _Stored) else source
        return {name: update[name] for name in self._names}

    def save_personal(self, model: Any, path: str, leads: bool) -> None:
        if not self._part.personal:
            return
        own = self._part.own(_arrays(_state(model)))
        if own.keys() != self._part.personal:  # the script submitted just the shared tensors
            own = self._part.own(_arrays(_state(self.model)))
        whole = _gathered(_usable(own), leads)
        if leads:
            _save_safetensors(whole, path)


class _Deferred:
    """A stored tensor that is not looked up yet, since for an npz file that reads it."""

    def __init__(self, stored: Mapping[str, Any], name: str) -> None:
        self._stored, self._name = stored, name

    def get(self) -> Any:
        return self._stored[self._name]


def _by_own_name(arrays: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {own: values[name] for name, own in _match(arrays, values).items()}


def _host_copy(array: Any) -> Any:
    return _clone(array.cpu() if _is_tensor(array) else array)
