"""On nccl-lazy, a message in a subgroup should arrive. After one in the default group, it hangs.

Needs three ranks: torchrun --nproc-per-node 3. Both messages go from rank 0 to rank 1 of their
group. A counter for that pair of numbers is part of the communicator's name, and only one of the
subgroup's members has advanced it.
"""

import os
import threading

import torch
import torch.distributed as dist


def give_up():
    if rank == 1:
        print("BUG: the send and the receive in the subgroup never meet", flush=True)
    os._exit(int(rank == 1))


def message(src, dst, group=None):
    if rank == src:
        dist.send(tensor, dst, group)
    elif rank == dst:
        dist.recv(tensor, src, group)
    torch.cuda.synchronize()


rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
tensor = torch.ones(1, device=device)
dist.init_process_group("nccl-lazy")
subgroup = dist.new_group([1, 2])
message(0, 1)
dist.barrier(device_ids=[rank])
threading.Timer(10 if rank == 1 else 12, give_up).start()
message(1, 2, subgroup)
os._exit(0)
