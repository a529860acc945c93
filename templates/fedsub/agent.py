"""The agent, which hands out the tasks."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import platform
import socket
import sys
from typing import Any, NamedTuple

from .messages import Error

_PROTOCOL = 1
# The variables that some tasks have and others lack.
_OPTIONAL_VARIABLES = [
    "FEDSUB_" + name
    for name in ("PARAMS", "OUTPUT", "PACE", "NEXT_STATE", "EXTRAS", "ROUND_EXTRAS")
]


class _Place(NamedTuple):
    """Where this process stands among those of its worker."""

    leads: bool  # it writes the update
    processes: int
    relayed: bool = False  # only the leader talks to the agent, since not all can reach it


def _place() -> _Place:
    env = os.environ
    first_node = env.get("FEDSUB_FIRST_NODE")
    if "TORCHELASTIC_RUN_ID" in env:
        index, here, everywhere = env["LOCAL_RANK"], env["LOCAL_WORLD_SIZE"], env["WORLD_SIZE"]
        if not first_node or here == everywhere:
            return _Place(index == "0", int(here))
    elif first_node and env.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        index, everywhere = env["SLURM_LOCALID"], env["SLURM_STEP_NUM_TASKS"]
    else:
        return _Place(True, 1)  # a gang's members have LOCAL_RANK too, but each is a worker
    return _Place(index == "0" and env["SLURMD_NODENAME"] == first_node, int(everywhere), True)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("torch", "numpy"):
        if name in sys.modules:
            versions[name] = str(sys.modules[name].__version__)
    for name in ("cuda", "hip"):
        if version := getattr(sys.modules.get("torch.version"), name, None):
            versions[name] = str(version)
    return versions


class _Agent:
    """The source of tasks: the fedsub process that started this one, or else the environment."""

    def __init__(self) -> None:
        address = os.environ.get("FEDSUB_AGENT", "")
        self.connected = bool(address)
        self._pid = os.getpid()
        self._tasks = 0
        self._variables = list(_OPTIONAL_VARIABLES)
        if self.connected:
            self._connect(address, _place().processes)

    def _connect(self, address: str, processes: int) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)  # whatever default the script has set
        try:
            self._socket.connect("\0" + address[1:] if address[0] == "@" else address)
        except OSError as error:
            self._socket.close()
            raise Error(
                f"cannot reach fedsub's agent ({error}); the command must run on the worker's own "
                "machine, and a container must share its network"
            ) from None
        self._lines = self._socket.makefile("rb")
        self._send({"protocol": _PROTOCOL, "processes": processes, "versions": _versions()})

    def _send(self, message: dict[str, Any]) -> None:
        self._socket.sendall(json.dumps(message).encode() + b"\n")

    def _receive(self) -> bytes:
        return self._lines.readline()

    def next_task(self) -> bool:
        """Wait for a task and put its variables in os.environ. False means no more tasks."""
        self._tasks += 1
        if not self.connected:
            return self._tasks == 1
        line = self._receive()
        if not line:
            return False
        variables = json.loads(line.decode())["env"]
        for name in self._variables:
            if name not in variables:
                os.environ.pop(name, None)
        for name, value in variables.items():
            os.environb[name.encode()] = value.encode()  # a path is bytes, in any locale
        self._variables = list(variables)
        return True

    def done(self) -> None:
        if self.connected and os.getpid() == self._pid:  # a forked child does not speak for us
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    stream.flush()
            self._send({"done": True})

    def close(self) -> None:
        if self.connected:
            if os.getpid() == self._pid:  # forked children hold copies of the socket
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
            self._lines.close()
            self._socket.close()


class _Relay(_Agent):
    """The source of tasks for a worker on several nodes. Its leader passes them on.

    They go through torch's store. A collective would time out between rounds, and would keep a
    process that has failed from exiting.
    """

    def _connect(self, address: str, processes: int) -> None:
        import torch.distributed as dist

        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True" and not dist.is_initialized():
            raise Error(
                "this worker has several processes: call torch.distributed.init_process_group "
                "before fedsub.rounds"
            )
        store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        store.set_timeout(datetime.timedelta(days=24))  # the most that poll(2) can wait
        # The store may outlive a loop, or the processes, so each loop has keys of its own.
        loop = (store.add("fedsub/joined", 1) - 1) // processes
        self._store = dist.PrefixStore(f"fedsub/{loop}", store)
        self._leads, self._processes = _place().leads, processes
        self._hosts_store = dist.is_initialized() and dist.get_rank() == 0
        if self._leads:
            super()._connect(address, 1)

    def _receive(self) -> bytes:
        key = f"task/{self._tasks}"
        if self._leads:
            self._store.set(key, super()._receive().decode() or "\n")
        line: bytes = self._store.get(key).strip()
        if not line:
            self._meet(waits=self._hosts_store)  # the store must last until all have heard
        return line

    def _meet(self, waits: bool) -> None:
        """Count this process as through with the task, and perhaps wait until all are."""
        all_through = f"all-through/{self._tasks}"
        if self._store.add(f"through/{self._tasks}", 1) == self._processes:
            self._store.set(all_through, "yes")
        if waits:
            self._store.wait([all_through])

    def _send(self, message: dict[str, Any]) -> None:
        if message.get("done"):
            self._meet(waits=self._leads)
        if self._leads:
            super()._send(message)

    def close(self) -> None:
        if self.connected and self._leads:
            super().close()
