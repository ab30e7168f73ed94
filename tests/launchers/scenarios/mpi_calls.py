"""Ranks that call the MPI library itself, which shows that they are ranks of mpirun's job."""

import ctypes
import os

import psutil
import pytest

MPICH_WORLD = 0x44000000


def join_mpi():
    mpi = ctypes.CDLL(os.environ["MPI_LIBRARY"], ctypes.RTLD_GLOBAL)
    mpi.MPI_Init(None, None)
    try:
        return mpi, ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))
    except ValueError:
        return mpi, MPICH_WORLD


@pytest.mark.world(init=False)
def test_abort(rank):
    mpi, everyone = join_mpi()
    index, size = ctypes.c_int(), ctypes.c_int()
    mpi.MPI_Comm_rank(everyone, ctypes.byref(index))
    mpi.MPI_Comm_size(everyone, ctypes.byref(size))
    assert (index.value, size.value) == (rank.index, rank.world_size)
    rank.sync()
    if rank.index == 1:
        mpi.MPI_Abort(everyone, 42)
    rank.wait_for("never")


@pytest.mark.skipif("mpich" in os.environ["MPI_LIBRARY"], reason="its ranks outlive mpirun")
@pytest.mark.world(init=False)
def test_mpirun_is_killed(world):
    world.run(lambda rank: join_mpi() and None)
    children = psutil.Process().children()
    jobs = [child for child in children if "-host" in (child.as_dict(["cmdline"])["cmdline"] or ())]
    max(jobs, key=psutil.Process.create_time).kill()
    world.run(lambda rank: rank.wait_for("never"))
