"""Tasks, and the loop over them."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, SupportsFloat

from .agent import _Agent, _place, _Relay
from .by_hand import _check_update, _summarize, _Summary
from .exchange import _Exchange
from .messages import Error, _say
from .result import _result
from .schedule import _seek_prepared
from .trainers import _fit, _Turn


class Task:
    """One client's work in one round. The attributes are the FEDSUB_ variables of those names."""

    def __init__(self, exchange: _Exchange, state: str, by_hand: bool) -> None:
        self.round = int(os.environ.get("FEDSUB_ROUND", "1"))
        self.rounds = int(os.environ.get("FEDSUB_ROUNDS", max(self.round, 1)))
        self.client = int(os.environ.get("FEDSUB_CLIENT", "0"))
        self.clients = int(os.environ.get("FEDSUB_CLIENTS", "1"))
        self.seed = int(os.environ.get("FEDSUB_SEED", "0"))
        self.rank = int(os.environ.get("FEDSUB_RANK", "0"))
        self.state = Path(state)
        self._exchange = exchange
        self._params = os.environ.get("FEDSUB_PARAMS")
        self._output = os.environ.get("FEDSUB_OUTPUT")
        self._result = os.environ.get("FEDSUB_RESULT")
        self._leads = _place().leads
        self._by_hand = by_hand
        self._evaluates = bool(self._params) and not self._output
        self._makes_first_model = bool(self._output) and not self._params and not by_hand
        self._before: dict[str, _Summary] = {}
        self._submitted = False
        self._stop: str | None = None

    def _begin(self) -> None:
        self._exchange.load(self._params, self.state, self.round)
        if self._by_hand and not self._evaluates:
            self._before = _summarize(self._exchange.shared(self._exchange.model, self._leads))

    def submit(
        self,
        model: Any = None,
        samples: SupportsFloat | None = None,
        metrics: Mapping[str, SupportsFloat | str] | None = None,
    ) -> None:
        """Hand in the trained model, by default the one given to rounds.

        samples is the update's weight in the average. An evaluator hands in only its metrics.
        Under torchrun only the first process writes. The others need to call this only if the
        model is sharded.
        """
        self._require_open()
        result = _result(samples, metrics or {})
        model = self._exchange.model if model is None else model
        # Every process goes through these steps, since they may be collective.
        if self._by_hand and not self._evaluates:
            update = self._exchange.shared(model, self._leads)
            if self._leads and result.get("samples") != 0:
                _check_update(self._before, update)
        if self._output and (buffers := self._exchange.save(model, self._output, self._leads)):
            result["buffers"] = buffers
        if not self._evaluates and not self._makes_first_model:
            self._exchange.save_personal(model, self.state, self.round, self._leads)
        self._hand_in(result)

    def report(self, metrics: Mapping[str, SupportsFloat | str]) -> None:
        """Hand in an evaluator's metrics."""
        if self._output:
            raise Error("this worker trains: call task.submit(model, samples=n, metrics=...)")
        self._require_open()
        self._evaluates = True  # by hand, nothing else says so
        self._hand_in(_result(None, metrics))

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
            Path(self._result).write_text(json.dumps(result), encoding="ascii")
        elif self._leads:
            _say(f"round {self.round} ran outside fedsub, and gave {json.dumps(result)}")
        self._submitted = True

    def _require_submitted(self) -> None:
        if self._submitted:
            return
        if self._leads:
            call = "report(metrics)" if self._evaluates else "submit(model)"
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
        advised = False
        while agent.next_task():
            state = os.environ.get("FEDSUB_STATE") or cleanup.enter_context(
                tempfile.TemporaryDirectory(prefix="fedsub-")
            )
            task = Task(exchange, state, by_hand)
            task._begin()
            if task._leads and not task._evaluates and not advised:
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
