"""Descriptors of the backends that ship with PyTorch, and of our own."""

from __future__ import annotations

from c10d_cts.backends.gloo import GLOO
from c10d_cts.backends.mpi import MPI
from c10d_cts.backends.nccl import NCCL
from c10d_cts.backends.reference.descriptors import REFERENCE, REFERENCE_DEVICE
from c10d_cts.backends.ucc import UCC
from c10d_cts.backends.xccl import XCCL

DESCRIPTORS = (GLOO, NCCL, XCCL, MPI, UCC, REFERENCE, REFERENCE_DEVICE)
