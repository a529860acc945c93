"""Submitting runs and looking at them, from a script or a notebook."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .program import CommandError, _call, _output_of

_EXIT_ERRORED, _EXIT_ABORTED = 3, 4


def submit(
    spec: str | os.PathLike[str] | Mapping[str, Any], set: Mapping[str, Any] | None = None
) -> Run:
    """Submit a spec, as a path or a dict. `set` overrides keys, as in {"federate.rounds": 5}.

    A dict's relative paths start at the current folder. For a sweep this returns its first run,
    whose `sweep()` has them all.
    """
    overrides = [_override(key, value) for key, value in (set or {}).items()]
    if isinstance(spec, Mapping):
        ids = _call(["submit", *overrides, "-"], given=_spec_json(spec))
    else:
        ids = _call(["submit", *overrides, os.path.abspath(os.path.expanduser(spec))])
    return Run(ids.split()[0])


def run(name: str) -> Run:
    """Return the run with that id or that start of an id, or the newest one with that name."""
    return Run(Run(name).status()["id"])


class Run:
    """A submitted run. It goes on whether or not this process does."""

    def __init__(self, id: str) -> None:
        self.id = id

    def __repr__(self) -> str:
        return f"fedsub.run({self.id!r})"

    def status(self) -> dict[str, Any]:
        """Return what `fedsub status --json` prints."""
        status: dict[str, Any] = json.loads(_call(["status", "--json", "--", self.id], quiet=True))
        return status

    def wait(self, timeout: float | None = None, *, quiet: bool = False) -> dict[str, Any]:
        """Drive the run to its end, and return its status. Unless it finishes, this raises."""
        _wait([self], timeout, quiet)
        return self.status()

    def logs(
        self,
        *,
        group: str | None = None,
        rank: int | None = None,
        attempt: int | None = None,
        tail: int | None = None,
    ) -> str:
        """Return the workers' output."""
        flags = _flags(group=group, rank=rank, attempt=attempt, tail=tail)
        return _call(["logs", *flags, "--", self.id], quiet=True)

    def history(self, *, clients: bool = False) -> list[dict[str, Any]]:
        """Return a row for each round, or for each client in each round, as pandas takes them.

        Rounds whose model was given up are left out. A batch run has a row for each attempt.
        """
        words = ["report", f"--format={'clients' if clients else 'csv'}", "-o=-", "--", self.id]
        with _output_of(words, quiet=True) as table:
            return [_row(r) for r in csv.DictReader(table) if r.pop("superseded", "") != "true"]

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        best: bool = False,
        round: int | None = None,
        force: bool = False,
    ) -> None:
        """Write the newest model as a file or a folder, as `fedsub export` does."""
        flags = _flags(best=best, round=round, force=force)
        try:
            _call(["export", *flags, "--", self.id, os.path.expanduser(path)], quiet=True)
        except CommandError as error:
            raise CommandError(str(error).replace("--force", "force=True"), error.code) from None

    def cancel(self) -> None:
        """Stop the run, and return once its jobs are gone."""
        _call(["cancel", "--", self.id], quiet=True)

    def sweep(self) -> Sweep:
        """Return all the runs of this run's sweep, with the best so far first."""
        words = ["report", "--sweep", "--format=summary", "-o=-", "--", self.id]
        with _output_of(words, quiet=True) as table:
            return Sweep(Run(row["run"]) for row in csv.DictReader(table))


class Sweep(list):  # type: ignore[type-arg]  # Python 3.8 cannot derive from list[Run]
    """A list of runs that are waited for, read and cancelled together."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Sweep(found) if isinstance(index, slice) else found

    def wait(self, timeout: float | None = None, *, quiet: bool = False) -> None:
        """Drive all the runs to their ends. Unless all finish, this then raises."""
        if self:
            _wait(self, timeout, quiet)

    def history(self, *, clients: bool = False) -> list[dict[str, Any]]:
        """Return the rows of all the runs, each with its run's id and swept values.

        A column that has the name of one of those gets "train." before it.
        """
        rows = []
        for each in self:
            swept = each.status()["spec"].get("sweep", {})
            own = {"run": each.id, **{name: _value(text) for name, text in swept.items()}}
            for row in each.history(clients=clients):
                renamed = {f"train.{k}" if k in own else k: value for k, value in row.items()}
                rows.append({**own, **renamed})
        return rows

    def cancel(self) -> None:
        """Stop the runs, and return once their jobs are gone."""
        if self:
            _call(["cancel", "--", *(each.id for each in self)], quiet=True)


def _wait(runs: Sequence[Run], timeout: float | None, quiet: bool) -> None:
    # To the program, a timeout of zero means none.
    limit = None if timeout is None else f"{max(round(timeout * 1000), 1)}ms"
    try:
        _call(["wait", *_flags(timeout=limit), "--", *(each.id for each in runs)], quiet=quiet)
    except CommandError as error:
        if error.code not in (_EXIT_ERRORED, _EXIT_ABORTED):
            raise
        statuses = [each.status() for each in runs]
        endings = [_ending(status) for status in statuses if status["state"] != "finished"]
        raise CommandError("\n".join(endings), error.code) from None


def _ending(status: Mapping[str, Any]) -> str:
    """Say why a run did not finish, with the end of the log that failed."""
    lines = [f"{status['id']} {status['state']}: {status['reason']}"]
    for failure in status["failures"][:1]:
        lines += [f"    {line}" for line in failure["tail"]]
    return "\n".join(lines)


def _flags(**values: object) -> list[str]:
    given = {k: v for k, v in values.items() if v is not None and v is not False}
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]


def _override(key: str, value: Any) -> str:
    if isinstance(value, (str, os.PathLike)):
        return f"--set-text={key}={os.fspath(value)}"
    return f"--set={key}={_spec_json(value)}"


def _spec_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, os.PathLike):
            return os.fspath(other)
        if isinstance(other, Mapping):
            return dict(other)
        if hasattr(other, "tolist"):  # numpy's and torch's arrays and numbers
            return other.tolist()
        raise TypeError(f"a spec cannot hold {other!r}; use texts, numbers, lists and dicts")

    return json.dumps(value, default=plain, ensure_ascii=False)


def _row(cells: Mapping[str, str]) -> dict[str, Any]:
    """Leave out the columns that the CSV of rounds has for each client."""
    return {
        _text(column) or "": _text(cell) if column.startswith("text.") else _value(cell)
        for column, cell in cells.items()
        if not re.match(r"client\.\d+\.", column)
    }


def _text(cell: str) -> str | None:
    """Take out the apostrophes that keep a spreadsheet from seeing a formula."""
    return re.sub(r"""(^|[;,])'([ "]*[=+@-])""", r"\1\2", cell) or None


def _value(text: str) -> Any:
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if re.fullmatch(r"NaN|-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        return float(text)
    return text or None
