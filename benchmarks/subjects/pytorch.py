"""The body under PyTorch's two harnesses."""

import torch.distributed as dist
from body import COUNT, WORLD_SIZE, all_reduce_once
from torch.testing._internal import common_distributed


class TestContinuous(common_distributed.MultiProcContinuousTest):
    world_size = WORLD_SIZE

    @classmethod
    def backend_str(cls):
        return "gloo"

    @classmethod
    def device_type(cls):
        return "cpu"


class TestSpawning(common_distributed.MultiProcessTestCase):
    world_size = WORLD_SIZE

    def setUp(self):
        super().setUp()
        self._spawn_processes()


def in_ready_group(self):
    all_reduce_once()


def in_own_group(self):
    store = dist.FileStore(self.file_name, WORLD_SIZE)
    dist.init_process_group("gloo", store=store, rank=self.rank, world_size=WORLD_SIZE)
    all_reduce_once()
    dist.destroy_process_group()


for number in range(COUNT):
    setattr(TestContinuous, f"test_{number}", in_ready_group)
    setattr(TestSpawning, f"test_{number}", in_own_group)
