"""The Python ways of averaging that fedsub is measured against.

usage: peers.py torch-load|torch-stream|numpy-stream OUTPUT INPUT...

Input i has weight i + 1. The streaming peers are tuned for speed alone: they take safetensors files
of one layout and one dtype as flat arrays, sum in float32, and check nothing.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

PIECE = 1 << 16  # values; no other power of two from 2^14 to 2^20 is clearly faster


def shares(count: int) -> list[float]:
    total = count * (count + 1) / 2
    return [(i + 1) / total for i in range(count)]


def torch_load(output: str, inputs: list[str]) -> None:
    import torch

    states = [torch.load(path) for path in inputs]
    pairs = list(zip(states, shares(len(inputs)), strict=True))
    torch.save(
        {name: sum(state[name] * share for state, share in pairs) for name in states[0]}, output
    )


class Flat:
    """Safetensors files seen as flat arrays, and an output with the same header."""

    def __init__(self, output: str, inputs: list[str]) -> None:
        self.inputs = [os.open(path, os.O_RDONLY) for path in inputs]
        self.start = 8 + int.from_bytes(os.pread(self.inputs[0], 8, 0), "little")
        header = os.pread(self.inputs[0], self.start, 0)
        self.bfloat = any(entry.get("dtype") == "BF16" for entry in json.loads(header[8:]).values())
        self.width = 2 if self.bfloat else 4
        self.end = os.fstat(self.inputs[0]).st_size
        self.output = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.write(self.output, header)

    def run(self, work: Callable[[range], None]) -> None:
        """Give each thread a stretch of the pieces' offsets."""
        threads = len(os.sched_getaffinity(0))
        offsets = range(self.start, self.end, PIECE * self.width)
        each = -(-len(offsets) // threads)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, [offsets[i * each : (i + 1) * each] for i in range(threads)]))

    def read(self, rows: list[memoryview], offset: int) -> None:
        for fd, row in zip(self.inputs, rows, strict=True):
            os.preadv(fd, [row], offset)

    def write(self, data: memoryview, offset: int) -> None:
        os.pwrite(self.output, data.cast("B")[: self.end - offset], offset)


def torch_stream(output: str, inputs: list[str]) -> None:
    import torch

    torch.set_num_threads(1)
    flat = Flat(output, inputs)
    dtype = torch.bfloat16 if flat.bfloat else torch.float32
    factors = torch.tensor(shares(len(inputs)))

    def work(offsets: range) -> None:
        table, result = (
            torch.zeros(len(inputs), PIECE, dtype=dtype),
            torch.zeros(PIECE, dtype=dtype),
        )
        wide, sums = table.float(), result.float()  # the same tensors, for float32
        rows = [row.view(torch.uint8).numpy().data for row in table]
        data = result.view(torch.uint8).numpy().data
        for offset in offsets:
            flat.read(rows, offset)
            if flat.bfloat:
                wide.copy_(table)
            torch.mv(wide.T, factors, out=sums)
            if flat.bfloat:
                result.copy_(sums)
            flat.write(data, offset)

    flat.run(work)


def numpy_stream(output: str, inputs: list[str]) -> None:
    import numpy as np

    flat = Flat(output, inputs)
    factors = np.array(shares(len(inputs)), np.float32)

    def work(offsets: range) -> None:
        table = np.zeros((len(inputs), PIECE * flat.width // 4), np.uint32)
        rows = [row.data for row in table]
        low, odd, even = np.zeros_like(table), np.zeros_like(table[0]), np.zeros_like(table[0])
        for offset in offsets:
            flat.read(rows, offset)
            if flat.bfloat:  # a word holds two values, each the top half of a float32
                np.left_shift(table, 16, out=low)
                table &= 0xFFFF0000
                np.dot(factors, low.view(np.float32), out=even.view(np.float32))
            np.dot(factors, table.view(np.float32), out=odd.view(np.float32))
            if flat.bfloat:
                odd += 0x8000
                odd &= 0xFFFF0000
                even += 0x8000
                even >>= 16
                odd |= even
            flat.write(odd.data, offset)

    flat.run(work)


def main() -> None:
    peer, output, *inputs = sys.argv[1:]
    if peer != "torch-load":
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = os.environ[
            "MKL_NUM_THREADS"
        ] = "1"
    {"torch-load": torch_load, "torch-stream": torch_stream, "numpy-stream": numpy_stream}[peer](
        output, inputs
    )
    with open("/proc/self/status") as status:
        print(status.read(), flush=True)
    if peer != "torch-load":  # which is the script that people write, and is not tuned
        os._exit(0)  # skips the time that tearing down the modules takes


if __name__ == "__main__":
    main()
