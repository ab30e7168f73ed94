"""After a refused call, the group should work or raise. Later ops silently do nothing.

The argument chooses the refused call: all_to_all (the default), scatter or batch.
"""

import os
import sys

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
shorts = list(torch.ones(4, 1, dtype=torch.int16, device=device))
column = torch.ones(2, 2, device=device)[:, 0]
calls = {
    "all_to_all": lambda: dist.all_to_all(shorts[:2], shorts[2:]),
    "scatter": lambda: dist.scatter(shorts[0], shorts[2:] if rank else None, src=1),
    "batch": lambda: dist.batch_isend_irecv([dist.P2POp(dist.isend, column, 1 - rank)]),
}
try:
    calls[sys.argv[1] if sys.argv[1:] else "all_to_all"]()
except (RuntimeError, TypeError, ValueError) as error:
    print(f"refused: {error}")
tensor = torch.ones(1, device=device)
dist.all_reduce(tensor)
if tensor.item() != 2:
    print(f"BUG: the next all_reduce gave {tensor.item()}, and not 2.0", flush=True)
    os._exit(1)
dist.destroy_process_group()
