import torch.distributed as dist

dist.Backend.register_backend("mine", dist.ProcessGroupGloo, devices=["cpu"])
