"""Train in fedsub's rounds from one resident Python process.

    import fedsub

    for task in fedsub.rounds(model):  # loads the global weights into model
        loss = train(model, shard=task.client)
        task.submit(model, samples=n, metrics={"loss": loss})

A model is a torch module, or a dict of torch tensors or numpy arrays. This file needs Python 3.8
and nothing else: torch and numpy are imported only for a model or a file that is theirs.
"""

from __future__ import annotations

import contextlib
import ctypes
import datetime
import inspect
import json
import math
import os
import platform
import socket
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, SupportsFloat

__all__ = ["Error", "Task", "rounds"]

_PROTOCOL = 1


class Error(RuntimeError):
    """The script and fedsub disagree. The message says what to change."""


class Task:
    """One client's work in one round. The attributes are the FEDSUB_ variables of those names."""

    def __init__(self, model: Any, loaded: _Loaded | None, state: str) -> None:
        self.round = int(os.environ.get("FEDSUB_ROUND", "1"))
        self.client = int(os.environ.get("FEDSUB_CLIENT", "0"))
        self.clients = int(os.environ.get("FEDSUB_CLIENTS", "1"))
        self.seed = int(os.environ.get("FEDSUB_SEED", "0"))
        self.rank = int(os.environ.get("FEDSUB_RANK", "0"))
        self.state = Path(state)
        self._model, self._loaded = model, loaded
        self._output = os.environ.get("FEDSUB_OUTPUT")
        self._result = os.environ.get("FEDSUB_RESULT")
        self._leads = _place().leads
        self._submitted = False

    def submit(
        self,
        model: Any = None,
        samples: SupportsFloat | None = None,
        metrics: Mapping[str, SupportsFloat] | None = None,
    ) -> None:
        """Hand in the trained model, by default the one given to rounds.

        samples is the update's weight in the average. An evaluator hands in only its metrics.
        Under torchrun only the first process writes, and the others need not call this.
        """
        if self._submitted:
            raise Error("this task was already submitted; submit once for each turn of the loop")
        result = _result(samples, metrics or {})
        if self._output:
            model = self._model if model is None else model
            arrays = _arrays(_state(model))  # in every process: state_dict may be collective
            if self._leads:
                arrays = _renamed(arrays, self._loaded)
                _save(arrays, self._output)
                if buffers := _buffers(model if _is_module(model) else self._model, arrays):
                    result["buffers"] = buffers
        if self._leads and self._result:
            Path(self._result).write_text(json.dumps(result), encoding="ascii")
        elif self._leads:
            _say(f"round {self.round} ran outside fedsub, and gave {json.dumps(result)}")
        self._submitted = True

    def report(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """Hand in an evaluator's metrics."""
        if self._output:
            raise Error("this worker trains: call task.submit(model, samples=n, metrics=...)")
        self.submit(metrics=metrics)


def rounds(model: Any) -> Iterator[Task]:
    """Yield each of this worker's tasks, with the global weights loaded into model in place.

    If the run has no model yet, this one becomes its first, and that takes no turn of the loop.
    Outside fedsub there is one task.
    """
    source = _Relay() if _place().relayed else _Agent()
    with contextlib.closing(source) as agent, contextlib.ExitStack() as cleanup:
        while agent.next_task():
            params = os.environ.get("FEDSUB_PARAMS")
            state = os.environ.get("FEDSUB_STATE") or cleanup.enter_context(
                tempfile.TemporaryDirectory(prefix="fedsub-")
            )
            task = Task(model, _load(model, params) if params else None, state)
            try:
                if not params and task._output and (agent.connected or "FEDSUB_RUN" in os.environ):
                    task.submit()
                else:
                    yield task
            finally:  # also after a break
                if task._submitted or not task._leads:
                    agent.done()
            if task._leads and not task._submitted:
                call = "report(metrics)" if params and not task._output else "submit(model)"
                raise Error(f"round {task.round} ended without a call of task.{call}")


def _say(text: str) -> None:
    print("fedsub:", text, file=sys.stderr)


def _result(samples: SupportsFloat | None, metrics: Mapping[str, SupportsFloat]) -> dict[str, Any]:
    result: dict[str, Any] = {"metrics": {}}
    if samples is not None:
        count = _number("samples", samples)
        if count < 0 or not count.is_integer():
            raise Error(f"samples must be a whole number from 0 up, not {samples!r}")
        result["samples"] = int(count)
    for name, value in metrics.items():
        number = _number(f"the metric {name!r}", value)
        if math.isfinite(number):
            result["metrics"][str(name)] = number
        else:  # JSON cannot hold it
            _say(f"the metric {name!r} is {number}, and is left out")
    return result


def _number(what: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise Error(f"{what} must be one number, not {value!r}") from None


# The agent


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
        self._variables = ["FEDSUB_PARAMS", "FEDSUB_OUTPUT"]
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
        variables = json.loads(line)["env"]
        for name in self._variables:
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


# Models


class _Loaded(NamedTuple):
    """How the global model's names relate to the script's."""

    names: dict[str, str]  # the script's name for each
    twins: set[str]  # the plain names that the global model leaves out, being tied to others


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return _is_tensor(value) or bool(numpy and isinstance(value, (numpy.ndarray, numpy.generic)))


def _is_module(model: Any) -> bool:
    return hasattr(model, "state_dict") and hasattr(model, "load_state_dict")


def _state(model: Any) -> Any:
    if _is_module(model):
        return model.state_dict()
    if not isinstance(model, Mapping):
        raise Error(f"a model is a torch module or a dict of arrays, not a {type(model).__name__}")
    for name, value in model.items():
        if not isinstance(name, str) or not _is_array(value):
            raise Error(
                f"the model's entry {name!r} is a {type(value).__name__}; "
                "a dict must map strings to torch tensors or numpy arrays"
            )
    return model


def _arrays(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a state's arrays, without a module's extra state."""
    arrays = {name: value for name, value in state.items() if _is_array(value)}
    if not arrays:
        raise Error("the model has no tensors")
    for name, value in arrays.items():
        if _is_tensor(value):
            if hasattr(value, "to_local") or value.is_sparse or value.is_quantized or value.is_meta:
                raise Error(f"{name} is sharded, sparse, quantized or meta; pass plain tensors")
            arrays[name] = value.detach()
    return arrays


def _plain(name: str) -> str:
    """Return a name without what DistributedDataParallel and torch.compile add to it."""
    *path, last = name.split(".")
    return ".".join([*(part for part in path if part not in ("module", "_orig_mod")), last])


def _identity(array: Any) -> Any:
    """Return a value that is equal for tied weights."""
    if _is_tensor(array) and array.numel():
        return array.device, array.data_ptr(), array.shape, array.stride()
    return id(array)


def _match(arrays: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, str]:
    """Map each name of the global model to the script's name for the same tensor."""
    own = {_plain(name): name for name in arrays}
    names = {name: name if name in arrays else own.get(_plain(name), "") for name in wanted}
    if absent := [name for name, found in names.items() if found not in arrays]:
        raise Error(f"the global model has tensors that this one lacks: {_some(absent)}")
    if others := arrays.keys() - names.values():  # a file may hold just one of two tied names
        covered = {_identity(arrays[name]) for name in names.values()}
        if extra := sorted(name for name in others if _identity(arrays[name]) not in covered):
            raise Error(f"this model has tensors that the global one lacks: {_some(extra)}")
    return names


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _renamed(arrays: dict[str, Any], loaded: _Loaded | None) -> dict[str, Any]:
    """Return the arrays under the global model's names."""
    if loaded is None:
        return arrays
    # Not by identity: a copy of the model has lost its ties.
    kept = {name: array for name, array in arrays.items() if _plain(name) not in loaded.twins}
    return {name: kept[own] for name, own in _match(kept, loaded.names).items()}


def _buffers(model: Any, arrays: Mapping[str, Any]) -> list[str]:
    if not hasattr(model, "named_modules"):
        return []
    buffers = {
        _plain(name)
        for prefix, module in model.named_modules(remove_duplicate=False)
        for name, _ in module.named_buffers(prefix, recurse=False)
    }
    return [name for name in arrays if _plain(name) in buffers] if buffers else []


def _load(model: Any, path: str) -> _Loaded:
    """Load a weight file into the model's own memory."""
    state = _state(model)
    arrays = _arrays(state)
    with open(path, "rb") as file:
        stored = _open(file, path)
        names = _match(arrays, stored)
        for name, own in names.items():
            source, target = stored[name], arrays[own]
            if tuple(source.shape) != tuple(target.shape):
                raise Error(
                    f"{name} has the shape {tuple(source.shape)} in the global model, "
                    f"and {tuple(target.shape)} in this one"
                )
            if not _is_tensor(target) and not target.flags.writeable:  # such as a numpy scalar
                target = state[own] = sys.modules["numpy"].array(target)
            if isinstance(source, _Stored):
                source.read_into(target)
            else:
                _copy(source, target)
    if _is_module(model):
        # The state usually is the module's memory, and then this copies nothing. It is for the
        # modules whose state_dict hands out copies.
        model.load_state_dict(state)
    return _Loaded(names, {_plain(name) for name in arrays.keys() - names.values()})


def _copy(source: Any, target: Any) -> None:
    if _is_tensor(target):
        target.copy_(_as_torch(source))
    else:
        target[...] = _as_numpy(source)


def _as_torch(array: Any) -> Any:
    import torch

    return array if _is_tensor(array) else torch.from_numpy(_dense(array))


def _as_numpy(array: Any) -> Any:
    if not _is_tensor(array):
        return array
    lacking = _dtype(array) == "bfloat16" or _dtype(array).startswith("float8")
    return (array.float() if lacking else array).detach().cpu().numpy()


def _dtype(array: Any) -> str:
    return str(array.dtype).rpartition(".")[2] if _is_tensor(array) else str(array.dtype.name)


def _dense(array: Any) -> Any:
    """Return the array itself if its bytes are in main memory in row order, or else such a copy."""
    if _is_tensor(array):
        return array.cpu().resolve_neg().contiguous()
    return sys.modules["numpy"].asarray(array, array.dtype.newbyteorder("="), order="C")


def _memory(dense: Any) -> Any:
    """Return a dense array's bytes in place. They are valid only as long as the array lives."""
    if not _is_tensor(dense):
        return dense.reshape(-1).view("uint8")
    size = dense.numel() * dense.element_size()
    return (ctypes.c_char * size).from_address(dense.data_ptr()) if size else bytearray()


# Weight files

# The names that torch and numpy share for safetensors' types, and their sizes.
_DTYPES = {
    "F64": ("float64", 8),
    "F32": ("float32", 4),
    "F16": ("float16", 2),
    "BF16": ("bfloat16", 2),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 1),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 1),
    "BOOL": ("bool", 1),
    **{f"I{8 * size}": (f"int{8 * size}", size) for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": (f"uint{8 * size}", size) for size in (1, 2, 4, 8)},
}
_CODES = {name: code for code, (name, _) in _DTYPES.items()}


class _Stored:
    """A tensor in an open safetensors file."""

    def __init__(self, file: Any, start: int, entry: Mapping[str, Any]) -> None:
        self._dtype, size = _DTYPES[entry["dtype"]]
        self.shape = tuple(entry["shape"])
        begin, end = entry["data_offsets"]
        if begin < 0 or end - begin != size * math.prod(self.shape):
            raise ValueError("a tensor's size does not fit its shape")
        self._file, self._offset, self._size = file, start + begin, end - begin

    def read_into(self, target: Any) -> None:
        """Read straight into the target's memory if it is laid out as the file is."""
        if _is_tensor(target):
            import torch

            fits = target.device.type == "cpu" and target.is_contiguous()
            fits = fits and type(target) is torch.Tensor and _dtype(target) == self._dtype
            dtype = getattr(torch, self._dtype)
            buffer = target if fits else torch.empty(self.shape, dtype=dtype, device="cpu")
            self._read(buffer)
        else:
            import numpy

            if (
                _dtype(target) == self._dtype
                and target.flags.c_contiguous
                and target.dtype.isnative
            ):
                buffer = self._read(target)
            elif self._dtype == "bfloat16":  # numpy lacks it; it is a float32's upper half
                halves = self._read(numpy.empty(self.shape, "uint16"))
                buffer = (halves.astype("uint32") << numpy.uint32(16)).view("float32")
            elif self._dtype.startswith("float8"):
                raise Error(f"numpy cannot hold the model's {self._dtype}; pass torch tensors")
            else:
                buffer = self._read(numpy.empty(self.shape, self._dtype))
        if buffer is not target:
            _copy(buffer, target)

    def _read(self, dense: Any) -> Any:
        self._file.seek(self._offset)
        if self._size and self._file.readinto(_memory(dense)) != self._size:
            raise Error(f"{self._file.name} is cut off")
        return dense


def _open(file: BinaryIO, path: str) -> Mapping[str, Any]:
    """Return a weight file's tensors by name. Its content tells its format."""
    head = file.read(9)
    length = int.from_bytes(head[:8], "little")
    if head[8:] == b"{" and length < os.fstat(file.fileno()).st_size:
        try:
            table = json.loads(b"{" + file.read(max(length - 1, 0)))
            table.pop("__metadata__", None)
            return {name: _Stored(file, 8 + length, entry) for name, entry in table.items()}
        except (ValueError, KeyError, TypeError) as error:
            raise Error(f"{path} has a damaged safetensors header: {error!r}") from None
    if head.startswith(b"\x80"):
        return _open_torch(path, mappable=False)
    if not head.startswith(b"PK\x03\x04"):
        raise Error(f"{path} is not a whole safetensors, torch or npz file")
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    if any(member.filename.endswith("/data.pkl") for member in members):
        # torch maps a compressed file without complaint, and gets wrong values.
        return _open_torch(path, all(m.compress_type == zipfile.ZIP_STORED for m in members))
    import numpy

    file.seek(0)
    lazy: Mapping[str, Any] = numpy.load(file, allow_pickle=False)
    return lazy


def _open_torch(path: str, mappable: bool) -> Mapping[str, Any]:
    import torch

    options: dict[str, Any] = {"map_location": "cpu", "weights_only": True}
    if mappable and "mmap" in inspect.signature(torch.load).parameters:
        options["mmap"] = True
    return _arrays(_unwrap(torch.load(path, **options)))


_WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "module", "net")


def _unwrap(state: Any) -> Any:
    """Return a checkpoint's state_dict, by the rule that fedsub's averaging follows."""

    def holds(value: Any) -> bool:
        return isinstance(value, Mapping) and any(map(_is_tensor, value.values()))

    for inner in map(state.get, _WRAPPERS):
        if holds(inner) or (
            isinstance(inner, Mapping) and any(holds(inner.get(key)) for key in _WRAPPERS)
        ):
            return _unwrap(inner)
    if holds(state):
        return state
    inner = next(
        (value for key, value in state.items() if isinstance(key, str) and holds(value)), None
    )
    return state if inner is None else _unwrap(inner)


def _save(arrays: Mapping[str, Any], path: str) -> None:
    extension = Path(path).suffix.lower()
    if extension == ".npz":
        import numpy

        with zipfile.ZipFile(path, "w") as archive:  # savez cannot take a tensor named "file"
            for name, array in arrays.items():
                with archive.open(name + ".npy", "w", force_zip64=True) as member:
                    numpy.save(member, _dense(_as_numpy(array)), allow_pickle=False)
    elif extension in (".pt", ".pth", ".bin", ".ckpt"):
        import torch

        torch.save({name: _as_torch(array) for name, array in arrays.items()}, path)
    else:
        _save_safetensors(arrays, path)


def _save_safetensors(arrays: Mapping[str, Any], path: str) -> None:
    """Write one tensor at a time. Tied weights go under each of their names."""
    codes = {}
    for name, array in arrays.items():
        if _dtype(array) not in _CODES:
            raise Error(f"{name} has the dtype {_dtype(array)}, which cannot be averaged")
        codes[name] = _CODES[_dtype(array)]
    order = sorted(arrays, key=lambda name: -_DTYPES[codes[name]][1])  # so that each is aligned
    table: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name in order:
        shape = list(arrays[name].shape)
        begin, end = end, end + _DTYPES[codes[name]][1] * math.prod(shape)
        table[name] = {"dtype": codes[name], "shape": shape, "data_offsets": [begin, end]}
    header = json.dumps(table, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with open(path, "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for name in order:
            dense = _dense(arrays[name])
            file.write(_memory(dense))
