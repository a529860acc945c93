"""Add up one more than each rank, with Open MPI's library. Each process notes what it saw."""

import ctypes
import os
import socket

mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)


def constant(name):
    return ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_" + name))


world = constant("comm_world")
rank, size, total = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, ctypes.byref(rank))
mpi.MPI_Comm_size(world, ctypes.byref(size))
own = ctypes.c_int(rank.value + 1)
mpi.MPI_Allreduce(
    ctypes.byref(own), ctypes.byref(total), 1, constant("int"), constant("op_sum"), world
)
mpi.MPI_Finalize()
with open(f"seen.{os.environ['FEDSUB_RANK']}.{rank.value}", "w") as file:
    file.write(f"{socket.gethostname()}: world {size.value}, sum {total.value}")
