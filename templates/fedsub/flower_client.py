"""Flower's NumPyClient, without Flower."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

from .arrays import _as_numpy, _clone
from .exchange import _Exchange
from .files import _opened
from .messages import Error, _some
from .safetensors_file import _Stored
from .task import _tasks


def flower(
    client: Any, config: Mapping[str, Any] | Callable[[int], Mapping[str, Any]] | None = None
) -> None:
    """Do this worker's tasks with a Flower NumPyClient: fit to train, and evaluate to score.

    client may be a function that takes a client's number and returns one. config goes to fit and
    evaluate, with "server_round" and task.config added, and may be a function of the round.
    """
    exchange = _FlowerExchange(client)
    with contextlib.closing(_tasks(exchange)) as tasks:
        for task in tasks:
            given = config(task.round) if callable(config) else config or {}
            settings = {"server_round": task.round, **given, **task.config}
            parameters = [_clone(array) for array in exchange.model]  # the client may keep them
            if task.evaluates:
                loss, samples, metrics = exchange.client.evaluate(parameters, settings)
                task.report({"loss": loss, **_without_bytes(metrics)}, samples)
            else:
                trained, samples, metrics = exchange.client.fit(parameters, settings)
                task.submit(list(trained), samples, _without_bytes(metrics))


def _without_bytes(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metrics without the bytes that Flower allows among them."""
    return {name: value for name, value in metrics.items() if not isinstance(value, bytes)}


class _FlowerExchange(_Exchange):
    """The model is a list of arrays. The client is asked for it only if the run has none."""

    def __init__(self, source: Any) -> None:
        super().__init__([])
        self._source = source
        self.client: Any = None

    def load(self, params: str | None, personal: str) -> None:
        self.client = self._source
        if isinstance(self._source, type) or not hasattr(self._source, "fit"):
            self.client = self._source(int(os.environ.get("FEDSUB_CLIENT", "0")))
        if not params:
            self.model = list(self.client.get_parameters({}))
        elif not self.model or not self._params:  # the client's own arrays are not overwritten
            self.model = _read_list(params)
        super().load(params, personal)


def _read_list(path: str) -> list[Any]:
    with _opened(path) as stored:
        names = [f"arr_{index}" for index in range(len(stored))]
        if others := sorted(stored.keys() - names):
            raise Error(
                f"a Flower client takes arrays by position, and the model has {_some(others)}; "
                "leave out federate.init, or make it with numpy.savez(path, *arrays)"
            )
        arrays = (stored[name] for name in names)
        return [a.read(as_tensor=False) if isinstance(a, _Stored) else _as_numpy(a) for a in arrays]
