"""Learning-rate schedules that span all rounds."""

from __future__ import annotations

import copy
import inspect
import warnings
import weakref
from typing import Any

# Each scheduler's state and its optimizer's settings, from when it was first seen.
_BEGINNINGS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _seek(scheduler: Any, step: int) -> None:
    """Put a scheduler where it would be after so many steps.

    Left alone it would be wrong in a worker that restarts, sits a round out, or takes two clients.
    """
    if "metrics" in inspect.signature(scheduler.step).parameters:
        return  # it follows a metric, not the count of steps
    groups = scheduler.optimizer.param_groups
    if scheduler not in _BEGINNINGS:
        settings = [{key: group[key] for key in group if key != "params"} for group in groups]
        _BEGINNINGS[scheduler] = copy.deepcopy((scheduler.state_dict(), settings))
    if getattr(scheduler, "last_epoch", None) == step:
        return
    state, settings = copy.deepcopy(_BEGINNINGS[scheduler])
    scheduler.load_state_dict(state)
    for group, first in zip(groups, settings):
        group.update(first)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch expects a step of the optimizer before each
        for _ in range(step - max(state.get("last_epoch", 0), 0)):
            scheduler.step()


def _seek_prepared(scheduler: Any, step: int) -> None:
    """Seek a scheduler that accelerate may have wrapped, to step it once for each process."""
    if type(scheduler).__name__ != "AcceleratedScheduler":
        _seek(scheduler, step)
        return
    if scheduler.step_with_optimizer and not scheduler.split_batches:
        from accelerate import PartialState

        step *= PartialState().num_processes
    _seek(scheduler.scheduler, step)
