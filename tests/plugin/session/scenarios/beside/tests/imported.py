"""A backend and its descriptor in one module, which conftest.py imports."""

import torch.distributed as dist

from c10d_cts import Descriptor

dist.Backend.register_backend("imported", dist.ProcessGroupGloo, devices=["cpu"])
IMPORTED = Descriptor("imported")
