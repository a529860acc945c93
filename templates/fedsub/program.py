"""Calling the fedsub program."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

from .messages import Error, _say


class CommandError(Error):
    """The fedsub program failed, or a run did. `code` is the program's exit code."""

    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


def _program() -> str:
    name = os.environ.get("FEDSUB_PROGRAM") or "fedsub"
    path = shutil.which(name)
    if path is None:
        raise Error(f"cannot find the program {name}; put it on PATH, or set FEDSUB_PROGRAM")
    return path


@contextlib.contextmanager
def _output_of(words: Iterable[str], given: str = "", quiet: bool = False) -> Iterator[IO[str]]:
    """Run fedsub with the given input, pass its remarks on, and give its output as a file."""
    level = "warn" if quiet else "info"
    command = [_program(), "--log-format=json", f"--log-level={level}", *words]
    with _scratch() as stdin, _scratch() as stdout:
        stdin.write(given)
        stdin.seek(0)
        # In a session of its own, it gets an interrupt once: from here.
        with subprocess.Popen(
            command, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, start_new_session=True
        ) as process:
            try:
                reason = _relay(process.stderr or [])
            except KeyboardInterrupt:
                process.send_signal(signal.SIGINT)
                _say(_relay(process.stderr or []) or "interrupted")
                raise
        code = process.returncode
        if code != 0:
            raise CommandError(reason or f"the program ended with code {code}", code)
        stdout.seek(0)
        yield stdout


def _call(words: Iterable[str], given: str = "", quiet: bool = False) -> str:
    with _output_of(words, given, quiet) as output:
        return output.read()


def _scratch() -> IO[str]:
    return tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="")


def _relay(lines: Iterable[bytes]) -> str:
    """Print the remarks among the program's standard error, and return the rest: its error."""
    reason = []
    for data in lines:
        line = data.decode(errors="replace").rstrip("\n")
        if not line.startswith("{"):
            reason.append(line.split("fedsub: ", 1)[-1])
            continue
        remark = json.loads(line)
        if remark["msg"]:
            label = "warning: " if remark["level"] == "warning" else ""
            text = remark["msg"].replace("add --sweep", "use run.sweep()")
            _say(label + "".join(c if c.isprintable() else " " for c in text))
    return "\n".join(reason)
