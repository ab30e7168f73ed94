"""A backend on its first day: one collective, and no descriptor."""

import itertools
import pickle

import torch
import torch.distributed as dist


class Done(dist.Work):
    def wait(self, timeout=None):
        return True


class Group(dist.ProcessGroup):
    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self._store, self._calls = store, itertools.count()

    def getBackendName(self):
        return "only_all_reduce"

    def allreduce(self, tensors, opts=None):
        fold = {"SUM": torch.sum, "PRODUCT": torch.prod, "MIN": torch.amin, "MAX": torch.amax}
        call = next(self._calls)
        self._store.set(f"{call}/{self.rank()}", pickle.dumps(tensors[0].clone()))
        parts = [pickle.loads(self._store.get(f"{call}/{peer}")) for peer in range(self.size())]
        tensors[0].copy_(fold[opts.reduceOp.op.name](torch.stack(parts), 0))
        return Done()


dist.Backend.register_backend("only_all_reduce", Group, devices=["cpu"])
