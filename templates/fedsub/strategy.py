"""A strategy's program, which closes each round."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import operator
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any, SupportsFloat

from .agent import _Agent
from .client_state import _PACKED
from .files import _opened
from .messages import Error
from .models import _arrays, _state, _usable
from .packing import _pack, _read_array, _unpack, _write_extras
from .result import _number, _result
from .safetensors_file import _save_safetensors


class _Tensors(Mapping):  # type: ignore[type-arg]
    """A weight file's tensors by name. Each is read anew whenever it is looked up."""

    def __init__(self, path: str, files: contextlib.ExitStack) -> None:
        self.path, self._files = path, files

    @functools.cached_property
    def _stored(self) -> Mapping[str, Any]:
        return self._files.enter_context(_opened(self.path))

    def __getitem__(self, name: str) -> Any:
        return _read_array(self._stored[name])

    def __setitem__(self, name: str, value: Any) -> None:
        raise Error("this model is read from disk and cannot change; take dict() of it first")

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


class _Mean(_Tensors, MutableMapping):  # type: ignore[type-arg]
    """An average, which keeps the tensors that are looked up, so that they can be changed."""

    def __init__(self, path: str, files: contextlib.ExitStack) -> None:
        super().__init__(path, files)
        self.in_memory: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self.in_memory:
            self.in_memory[name] = super().__getitem__(name)
        return self.in_memory[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self:
            raise Error(f"the model has no tensor {name!r}; send others as extras")
        self.in_memory[name] = value

    def __delitem__(self, name: str) -> None:
        raise Error(f"the next model must have every tensor, {name!r} too")


class Update(_Tensors):
    """One client's trained model, read one tensor at a time, and what came with it."""

    def __init__(self, listed: Mapping[str, Any], files: contextlib.ExitStack) -> None:
        super().__init__(listed["path"], files)
        self.client: int = listed["client"]
        self.samples: int | None = listed["samples"]
        self.buffers: list[str] = listed["buffers"]
        self.metrics: dict[str, Any] = {
            name: math.nan if value == "NaN" else value for name, value in listed["metrics"].items()
        }
        self.extras: Mapping[str, Any] = (
            _Tensors(listed["extras"], files) if "extras" in listed else {}
        )


class Step:
    """The closing of one round.

    model is the last one, and updates are the clients'. Tensors are torch's if the script has
    imported that, and else numpy's. state is a folder whose content commits with the round.
    """

    def __init__(self, files: contextlib.ExitStack) -> None:
        env = os.environ
        self.round, self.rounds = int(env["FEDSUB_ROUND"]), int(env["FEDSUB_ROUNDS"])
        self.clients, self.seed = int(env["FEDSUB_CLIENTS"]), int(env["FEDSUB_SEED"])
        self.state = Path(env["FEDSUB_STATE"])
        self.model: Mapping[str, Any] = _Tensors(env["FEDSUB_PARAMS"], files)
        listing = json.loads(Path(env["FEDSUB_UPDATES"]).read_bytes())
        self.updates = [Update(listed, files) for listed in listing]
        self._files, self._variables = files, dict(env)
        self._averages = 0
        self._committed = False

    @functools.cached_property
    def saved(self) -> Any:
        """The state that was last given to commit, or None."""
        return _unpack(self.state / _PACKED)

    def average(
        self, weights: Iterable[SupportsFloat] | Mapping[int, SupportsFloat] | None = None
    ) -> MutableMapping[str, Any]:
        """Return the updates' mean, as fedavg makes it.

        weights replace their samples: a list in the order of updates, or a dict by client.
        """
        if isinstance(weights, Mapping):
            if absent := [u.client for u in self.updates if u.client not in weights]:
                raise Error(f"the weights have none for the clients {absent}")
            weights = [weights[update.client] for update in self.updates]
        if weights is None:
            shares = [update.samples or 1 for update in self.updates]
        else:
            shares = _whole_weights(weights, len(self.updates))
        self._averages += 1
        folder = Path(self._variables["FEDSUB_OUTPUT"]).parent
        mean = folder / f"mean{self._averages}.safetensors"
        command = [self._variables["FEDSUB_PROGRAM"], "average-step", str(mean)]
        done = subprocess.run(
            command, input=json.dumps(shares), env=self._variables, capture_output=True, text=True
        )
        if done.returncode:
            raise Error(f"the updates could not be averaged: {done.stderr.strip()}")
        return _Mean(str(mean), self._files)

    def commit(
        self,
        model: Any,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
        config: Mapping[str, Any] | None = None,
        client_config: Mapping[int, Mapping[str, Any]] | None = None,
        clients: Iterable[int] | None = None,
        extras: Mapping[str, Any] | None = None,
        state: Any = None,
        stop: bool | str = False,
    ) -> None:
        """Hand in the next model: a dict of tensors, or a torch module.

        The next round's tasks get config, with each client's own from client_config laid over it,
        and extras. clients are that round's, in place of the usual draw. state comes back as
        step.saved. stop ends training with this model, and may be a reason.
        """
        if self._committed:
            raise Error("this step was already committed; commit once for each turn of the loop")
        result = _result(None, metrics or {})
        result["config"] = config
        result["client_config"] = {
            operator.index(c): own for c, own in (client_config or {}).items()
        }
        result["clients"] = None if clients is None else list(map(operator.index, clients))
        result["stop"] = stop if isinstance(stop, str) and stop else bool(stop)
        try:
            text = json.dumps(result, allow_nan=False, default=_plain_value)
        except (TypeError, ValueError) as error:
            raise Error(f"a config must be JSON ({error}); send tensors as extras") from None
        self._write_model(model)
        _write_extras(extras or {}, self._variables["FEDSUB_EXTRAS"], writes=True)
        if state is not None:
            _pack(state, self.state / _PACKED, writes=True)
        Path(self._variables["FEDSUB_RESULT"]).write_text(text, encoding="ascii")
        self._committed = True

    def _write_model(self, model: Any) -> None:
        output = self._variables["FEDSUB_OUTPUT"]
        if isinstance(model, _Mean) and not model.in_memory:
            os.replace(model.path, output)
        else:  # fedsub knows a file's format by its content
            _save_safetensors(_usable(_arrays(_state(_looked_up(model)))), output)


def _looked_up(model: Any) -> Any:
    return dict(model) if isinstance(model, _Tensors) else model


def _plain_value(value: Any) -> Any:
    """Turn an array, or one of numpy's numbers, into what JSON has."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


def _whole_weights(weights: Iterable[SupportsFloat], count: int) -> list[int]:
    """Scale weights to whole numbers, by a power of two so that counts keep their ratios."""
    values = [_number("a weight", weight) for weight in weights]
    if len(values) != count or not all(0 <= v < math.inf for v in values) or not any(values):
        raise Error(f"give {count} weights, one for each update, from 0 up and not all 0: {values}")
    shift = 50 - math.frexp(sum(values))[1]
    return [round(math.ldexp(value, shift)) for value in values]


def steps() -> Iterator[Step]:
    """Yield each round that is to be closed. It is the loop of federate.strategy.command."""
    if "FEDSUB_UPDATES" not in os.environ:
        raise Error(
            "fedsub.steps is for the program that a spec names as federate.strategy.command"
        )
    with contextlib.closing(_Agent()) as agent:
        while agent.next_task():
            with contextlib.ExitStack() as files:
                step = Step(files)
                try:
                    yield step
                finally:  # also after a break
                    if step._committed:
                        agent.done()
            if not step._committed:
                raise Error(f"round {step.round} ended without a call of step.commit(model)")
