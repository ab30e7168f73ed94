import torch.distributed as dist

dist.Backend.register_backend("sound", dist.ProcessGroupGloo, devices=["cpu"])
