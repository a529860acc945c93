"""One round of a Hugging Face or Lightning Trainer."""

from __future__ import annotations

import contextlib
import math
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from .agent import _place
from .messages import Error
from .models import _is_module
from .schedule import _seek


class _Turn(NamedTuple):
    """What a trainer needs to know about a task."""

    model: Any
    earlier_rounds: int
    rounds: int
    seed: int


def _fit(turn: _Turn, trainer: Any, args: Any, options: Any) -> dict[str, float]:
    for base in type(trainer).__mro__:
        if base.__module__ == "transformers.trainer":
            return _fit_transformers(turn, trainer, args, options)
        for package in ("lightning.pytorch", "pytorch_lightning"):
            if base.__module__ == package + ".trainer.trainer":
                return _fit_lightning(turn, sys.modules[package], trainer, args, options)
    raise Error(f"fit takes a Trainer of transformers or Lightning, not a {type(trainer).__name__}")


@contextlib.contextmanager
def _replaced_method(owner: Any, name: str, method: Any) -> Iterator[None]:
    earlier = vars(owner).get(name)
    setattr(owner, name, method)
    try:
        yield
    finally:
        if earlier is None:
            delattr(owner, name)
        else:
            setattr(owner, name, earlier)


def _require_same_model(given: Any, trained: Any) -> None:
    if not _is_module(given):
        return  # the script copies the values itself
    if trained is None or set(given.modules()).isdisjoint(trained.modules()):
        raise Error("the trainer has another model than fedsub.rounds; give both the same object")


def _fit_transformers(turn: _Turn, trainer: Any, args: Any, options: Any) -> dict[str, float]:
    if trainer.model_init is not None:
        raise Error("model_init would discard the global weights; give the Trainer a model")
    _require_same_model(turn.model, trainer.model)
    # With the Trainer's own seeds, every round would draw the same batches.
    sys.modules["transformers"].set_seed(turn.seed)
    trainer.accelerator.dataloader_config.data_seed = turn.seed
    if trainer.model_wrapped is trainer.model and "_original_forward" in vars(trainer.model):
        # Each train wraps forward for mixed precision again, until the stack would overflow.
        # accelerate's unwrap_model would strip the model's own decorators too.
        trainer.model.forward = vars(trainer.model).pop("_original_forward")
    create = trainer.create_scheduler

    def create_scheduler(num_training_steps: int, optimizer: Any = None) -> Any:
        create(num_training_steps=num_training_steps * turn.rounds, optimizer=optimizer)
        _seek(trainer.lr_scheduler, num_training_steps * turn.earlier_rounds)
        return trainer.lr_scheduler

    with _replaced_method(trainer, "create_scheduler", create_scheduler):
        return {"loss": float(trainer.train(*args, **options).training_loss)}


_UNLIMITED = -1  # as Lightning writes it

# What configure_optimizers returned for each module.
_OPTIMIZERS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


class _Limits(NamedTuple):
    """When a Lightning Trainer stops."""

    epochs: int
    steps: int

    def times(self, rounds: int) -> _Limits:
        return _Limits(*(limit if limit == _UNLIMITED else limit * rounds for limit in self))

    def after(self, epochs: int, steps: int) -> _Limits:
        pairs = zip(self, (epochs, steps))
        return _Limits(*(limit if limit == _UNLIMITED else limit + done for limit, done in pairs))

    def set_on(self, trainer: Any) -> None:
        trainer.fit_loop.max_epochs = self.epochs
        trainer.fit_loop.epoch_loop.max_steps = self.steps


def _fit_lightning(
    turn: _Turn, lightning: Any, trainer: Any, args: Any, options: Any
) -> dict[str, float]:
    module = args[0] if args else options.get("model")
    _require_same_model(turn.model, module)
    if trainer.world_size > _place().processes:
        raise Error(
            f"Lightning would start {trainer.world_size} processes itself; "
            "start the script with torchrun, or set devices=1"
        )
    one_round = _Limits(trainer.max_epochs or _UNLIMITED, trainer.max_steps)
    if one_round == (_UNLIMITED, _UNLIMITED):
        raise Error("give the Trainer max_epochs or max_steps, which is the length of one round")
    this_round = one_round.after(trainer.current_epoch, trainer.global_step)
    configure = module.configure_optimizers

    def configure_optimizers() -> Any:
        if module not in _OPTIMIZERS:
            one_round.times(turn.rounds).set_on(trainer)  # for estimated_stepping_batches
            _OPTIMIZERS[module] = configure()
            this_round.set_on(trainer)
        return _OPTIMIZERS[module]

    def seek_schedulers(*_: Any) -> None:
        for config in trainer.lr_scheduler_configs:
            length = _round_length(trainer, one_round, config.interval)
            if math.isfinite(length):
                _seek(config.scheduler, int(length) * turn.earlier_rounds // config.frequency)

    lightning.seed_everything(turn.seed, workers=os.environ.get("PL_SEED_WORKERS") == "1")
    callback = lightning.callbacks.LambdaCallback(on_train_start=seek_schedulers)
    trainer.callbacks.insert(0, callback)
    trainer.should_stop = False
    this_round.set_on(trainer)
    try:
        with _replaced_method(module, "configure_optimizers", configure_optimizers):
            trainer.fit(*args, **options)
    finally:
        trainer.callbacks.remove(callback)
        one_round.set_on(trainer)
    return {name: float(value) for name, value in trainer.callback_metrics.items()}


def _round_length(trainer: Any, limits: _Limits, unit: str) -> float:
    """Return the number of a round's epochs or steps, or infinity if it is not known."""
    epochs, steps = (math.inf if limit == _UNLIMITED else limit for limit in limits)
    batches = trainer.num_training_batches
    if not math.isfinite(batches):
        return steps if unit == "step" else epochs
    epoch_steps: int = math.ceil(batches / trainer.accumulate_grad_batches)
    round_steps = min(steps, epochs * epoch_steps)
    return round_steps if unit == "step" else round_steps // epoch_steps
