"""Tasks, and the loop over them."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, SupportsFloat

from .agent import _Agent, _place, _Relay
from .by_hand import _check_update, _summarize, _Summary
from .client_state import _PACKED, _PERSONAL, _POSITION, _carry_over
from .exchange import _Exchange
from .messages import Error, _say
from .pace import _Clock, _Position, _Reader
from .packing import _pack, _read_extras, _unpack, _write_extras
from .result import _result
from .schedule import _seek_prepared
from .trainers import _fit, _Turn

_EVALUATOR = "evaluate"  # the group of a separate evaluator
_READ_LATER = ("FEDSUB_ROUND_CONFIG", "FEDSUB_ROUND_EXTRAS", "FEDSUB_SELECTED", "FEDSUB_EXTRAS")


class _Memory:
    """What one task of a resident process leaves for the next."""

    def __init__(self) -> None:
        self.submit_seconds = 0.0
        self.positions: dict[int, _Position] = {}
        self.reader: _Reader | None = None


class Task:
    """One client's work in one round. The attributes are the FEDSUB_ variables of those names.

    evaluates means that the task is to score the model with report, and not to train it.
    """

    def __init__(
        self, exchange: _Exchange, folder: Callable[[str], str], memory: _Memory, by_hand: bool
    ) -> None:
        self.round = int(os.environ.get("FEDSUB_ROUND", "1"))
        self.rounds = int(os.environ.get("FEDSUB_ROUNDS", max(self.round, 1)))
        self.client = int(os.environ.get("FEDSUB_CLIENT", "0"))
        self.clients = int(os.environ.get("FEDSUB_CLIENTS", "1"))
        self.seed = int(os.environ.get("FEDSUB_SEED", "0"))
        self.rank = int(os.environ.get("FEDSUB_RANK", "0"))
        self.pace = float(os.environ["FEDSUB_PACE"]) if "FEDSUB_PACE" in os.environ else None
        # Making a Path is slow beside the round of a tiny model, so it waits until one is used.
        self._state = folder("FEDSUB_STATE")
        self._last_state = folder("FEDSUB_LAST_STATE")
        self._next_state = folder("FEDSUB_NEXT_STATE")
        self._exchange, self._memory = exchange, memory
        self._variables = {name: os.environ.get(name) for name in _READ_LATER}
        self._params = os.environ.get("FEDSUB_PARAMS")
        self._output = os.environ.get("FEDSUB_OUTPUT")
        self._result = os.environ.get("FEDSUB_RESULT")
        self._leads = _place().leads
        self._by_hand = by_hand
        self.evaluates = bool(self._params) and not self._output
        self._makes_first_model = bool(self._output) and not self._params and not by_hand
        self._clock = _Clock(self.pace, memory.submit_seconds)
        self._before: dict[str, _Summary] = {}
        self._position: _Position | None = None
        self._submitted = False
        self._stop: str | None = None

    def _begin(self) -> None:
        self._exchange.load(self._params, os.path.join(self._last_state, _PERSONAL))
        if self._by_hand and not self.evaluates:
            self._before = _summarize(self._exchange.shared(self._exchange.model, self._leads))

    @functools.cached_property
    def state(self) -> Path:
        return Path(self._state)

    @functools.cached_property
    def last_state(self) -> Path:
        return Path(self._last_state)

    @functools.cached_property
    def next_state(self) -> Path:
        return Path(self._next_state)

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """What the strategy's program has set for this client and round. It may be empty."""
        path = self._variables["FEDSUB_ROUND_CONFIG"]
        return dict(json.loads(Path(path).read_bytes())) if path else {}

    @functools.cached_property
    def extras(self) -> dict[str, Any]:
        """The tensors that the strategy's program has sent beside the model."""
        return _read_extras(self._variables["FEDSUB_ROUND_EXTRAS"])

    @functools.cached_property
    def saved(self) -> Any:
        """The state that this client submitted with its last update that was used, or None."""
        return _unpack(self.last_state / _PACKED)

    @functools.cached_property
    def selected(self) -> list[int]:
        """All the clients of this round."""
        text = self._variables["FEDSUB_SELECTED"] or (str(self.client) if self._by_hand else "")
        if not text:
            raise Error("this task is not told its round's clients: FEDSUB_SELECTED is not set")
        ranges = [part.split("-") for part in text.split(",")]
        return [n for ends in ranges for n in range(int(ends[0]), int(ends[-1]) + 1)]

    def due(self) -> bool:
        """Report whether the time of federate.pace is up. Without a pace it never is.

        Call it once for each step, in every process of the worker. They all get the same answer.
        """
        return self._clock.due()

    def batches(self, loader: Iterable[Any]) -> Iterator[Any]:
        """Yield batches until the task is due, from where this client's last task left off.

        It begins the loader again as often as need be. Without a pace it makes one whole pass.
        """
        if self.pace is None:
            yield from loader
            return
        reader = self._reader(loader)
        while not self.due():
            batch = reader.take()
            self._position = self._memory.positions[self.client] = reader.position
            yield batch

    def _reader(self, loader: Iterable[Any]) -> _Reader:
        memory, stored = self._memory, self.last_state / _POSITION
        committed = _Position(*json.loads(stored.read_bytes())) if stored.exists() else _Position()
        position = max(committed, memory.positions.get(self.client, committed))
        old = memory.reader
        if old and old.loader is loader and (old.client, old.position) == (self.client, position):
            return old
        memory.reader = _Reader(loader, self.client, position)
        return memory.reader

    def submit(
        self,
        model: Any = None,
        samples: SupportsFloat | None = None,
        metrics: Mapping[str, SupportsFloat | str] | None = None,
        *,
        state: Any = None,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Hand in the trained model, by default the one given to rounds.

        samples is the update's weight in the average. An evaluator hands in only its metrics.
        state comes back as task.saved, if this update is used. extras are tensors for the
        strategy's program. Under torchrun only the first process writes. The others need to call
        this only if the model is sharded.
        """
        self._require_open()
        if self.evaluates and os.environ.get("FEDSUB_GROUP", _EVALUATOR) != _EVALUATOR:
            raise Error(
                "with federate.evaluate.clients, this task is to score the model and not train it; "
                "if task.evaluates, call task.report(metrics, samples=n) in place of task.submit"
            )
        start = time.monotonic()
        result = _result(samples, metrics or {})
        model = self._exchange.model if model is None else model
        # Every process goes through these steps, since they may be collective.
        if self._by_hand and not self.evaluates:
            update = self._exchange.shared(model, self._leads)
            if self._leads and result.get("samples") != 0:
                _check_update(self._before, update)
        if self._output and (buffers := self._exchange.save(model, self._output, self._leads)):
            result["buffers"] = buffers
        if not self.evaluates and not self._makes_first_model:
            self._save_state(model, state)
            if extras is not None:
                _write_extras(extras, self._variables["FEDSUB_EXTRAS"], self._leads)
        self._hand_in(result)
        self._memory.submit_seconds = time.monotonic() - start

    def _save_state(self, model: Any, state: Any) -> None:
        self._exchange.save_personal(model, os.path.join(self._next_state, _PERSONAL), self._leads)
        if state is not None:
            _pack(state, self.next_state / _PACKED, self._leads)
        if not self._leads:
            return
        if self._position is not None:
            (self.next_state / _POSITION).write_text(json.dumps(self._position), encoding="ascii")
        if os.listdir(self._next_state):  # or else the last state stays as it is
            _carry_over(self.last_state, self.next_state)

    def report(
        self, metrics: Mapping[str, SupportsFloat | str], samples: SupportsFloat | None = None
    ) -> None:
        """Hand in the model's scores. samples is their weight in the mean over the clients."""
        if self._output:
            raise Error("this worker trains: call task.submit(model, samples=n, metrics=...)")
        self._require_open()
        self.evaluates = True  # by hand, nothing else says so
        self._hand_in(_result(samples, metrics))

    def stop(self, reason: str = "") -> None:
        """Ask that training end with this round. Call it before submit or report."""
        if self._submitted:
            raise Error("call task.stop before task.submit or task.report, which hand it in")
        self._stop = str(reason)

    def fit(self, trainer: Any, *args: Any, **options: Any) -> dict[str, float]:
        """Train for one round with a Trainer of transformers or Lightning, and return its metrics.

        The other arguments go to its train or fit. Its epochs or steps are those of one round.
        Its optimizer is kept, its schedule spans all rounds, and its batches follow the seed.
        """
        turn = _Turn(self._exchange.model, self._earlier_rounds(), self.rounds, self.seed % 2**32)
        return _fit(turn, trainer, args, options)

    def schedule(self, scheduler: Any, steps: int) -> None:
        """Move a learning-rate scheduler to the start of this round, if each has so many steps."""
        _seek_prepared(scheduler, steps * self._earlier_rounds())

    def _earlier_rounds(self) -> int:
        return max(self.round - 1, 0)

    def _require_open(self) -> None:
        if self._submitted:
            raise Error("this task was already submitted; submit once for each turn of the loop")

    def _hand_in(self, result: dict[str, Any]) -> None:
        if self._stop is not None:
            result["stop"] = self._stop or True
        if self._leads and self._result:
            with open(self._result, "wb") as file:
                file.write(json.dumps(result).encode())
        elif self._leads:
            _say(f"round {self.round} ran outside fedsub, and gave {json.dumps(result)}")
        self._submitted = True

    def _require_submitted(self) -> None:
        if self._submitted:
            return
        if self._leads:
            call = "report(metrics)" if self.evaluates else "submit(model)"
            raise Error(f"round {self.round} ended without a call of task.{call}")
        if self._exchange.sharded and self._output:
            raise Error("the model is sharded, so every process must call task.submit")


def rounds(
    model: Any,
    *,
    only: str | Iterable[str] | None = None,
    local: str | Iterable[str] = (),
    folder: bool | None = None,
    tokenizer: Any = None,
) -> Iterator[Task]:
    """Yield each of this worker's tasks, with the global weights loaded into model in place.

    If the run has no model yet, this one becomes its first, and that takes no turn of the loop.
    Outside fedsub there is one task.

    only is "trainable", or globs for the tensors to exchange. local is globs for those that each
    client keeps to itself. With folder, the first model is a folder that from_pretrained loads.
    That is the default for a peft model with only="trainable", and with a tokenizer to put in it.
    """
    return _tasks(_Exchange(model, only, local, folder, tokenizer))


def _tasks(exchange: _Exchange) -> Generator[Task, None, None]:
    source = _Relay() if _place().relayed else _Agent()
    with contextlib.closing(source) as agent, contextlib.ExitStack() as cleanup:
        by_hand = not agent.connected and "FEDSUB_RUN" not in os.environ
        advised, memory = False, _Memory()
        stand_ins: dict[str, str] = {}

        def folder(variable: str) -> str:
            """Return the folder that a variable names, or else one that is thrown away."""
            if not os.environ.get(variable) and variable not in stand_ins:
                temporary = tempfile.TemporaryDirectory(prefix="fedsub-")
                stand_ins[variable] = cleanup.enter_context(temporary)
            return os.environ.get(variable) or stand_ins[variable]

        while agent.next_task():
            task = Task(exchange, folder, memory, by_hand)
            task._begin()
            if task._leads and not task.evaluates and not advised:
                exchange.advise()
                advised = True
            try:
                if task._makes_first_model:
                    task.submit()
                else:
                    yield task
            finally:  # also after a break
                if task._submitted or not task._leads:
                    agent.done()
            task._require_submitted()
