"""Training for a time, and going on through the data from task to task."""

from __future__ import annotations

import copy
import itertools
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .agent import _place
from .messages import Error


class _Clock:
    """The time that one task has."""

    def __init__(self, seconds: float | None, reserve: float) -> None:
        self._end = None if seconds is None else time.monotonic() + seconds - reserve
        self._last_look: float | None = None
        self._due = False

    def due(self) -> bool:
        """Report whether to stop. The first answer is no, so that every task trains a little."""
        if self._end is None or self._due:
            return self._due
        now, last = time.monotonic(), self._last_look
        self._last_look = now
        if last is not None:
            # Another step is worth it if it would end nearer to the deadline than this one has.
            self._due = _any_process(now + (now - last) / 2 >= self._end)
        return self._due


def _any_process(says: bool) -> bool:
    """Report whether any of the worker's processes says so. All must ask equally often."""
    dist = sys.modules.get("torch.distributed")
    if _place().processes == 1 or not (dist and dist.is_available() and dist.is_initialized()):
        return says
    device = "cuda" if dist.get_backend() == "nccl" else "cpu"
    vote = sys.modules["torch"].tensor([int(says)], device=device)
    dist.all_reduce(vote, op=dist.ReduceOp.MAX)
    return bool(vote.item())


class _Position(NamedTuple):
    """How far a client has come in its data."""

    epoch: int = 0
    batch: int = 0


class _Reader:
    """One client's way through a loader. It stays open from task to task."""

    def __init__(self, loader: Iterable[Any], client: int, position: _Position) -> None:
        self.loader, self.client, self.position = loader, client, position
        self._rest: Iterator[Any] | None = None

    def take(self) -> Any:
        """Return the next batch, of the next epoch if need be."""
        while True:
            if self._rest is None:
                self._rest = _epoch_from(self.loader, self.client, self.position)
            for batch in self._rest:
                self.position = self.position._replace(batch=self.position.batch + 1)
                return batch
            if self.position.batch == 0:
                raise Error(
                    "task.batches found no batch; pass a DataLoader, a list or anything else "
                    "that can be gone through again, and that is not empty"
                )
            self.position, self._rest = _Position(self.position.epoch + 1), None


def _epoch_from(loader: Any, client: int, position: _Position) -> Iterator[Any]:
    """Return the rest of an epoch. That of a DataLoader has the same order in any process."""
    for owner in (loader, getattr(loader, "sampler", None), getattr(loader, "dataset", None)):
        if owner is not None and hasattr(owner, "set_epoch"):
            owner.set_epoch(position.epoch)
    data = sys.modules.get("torch.utils.data")
    is_indexed = (
        data
        and type(loader) is data.DataLoader
        and loader.batch_sampler is not None
        and not isinstance(loader.dataset, data.IterableDataset)
    )
    if not is_indexed:
        return itertools.islice(loader, position.batch, None)
    torch = sys.modules["torch"]
    seed = zlib.crc32(f"{client}.{position.epoch}".encode())
    generator = getattr(loader.sampler, "generator", None)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if generator is not None:
            generator.manual_seed(seed)
        indexes = list(loader.batch_sampler)[position.batch :]  # what is skipped is never loaded
    rest = copy.copy(loader)
    vars(rest).update(batch_sampler=indexes, _iterator=None)  # DataLoader forbids setting these
    return iter(rest)
