"""strided broadcast: fails on vendor. Run with python, or torchrun --nproc-per-node 2."""
import argparse, faulthandler, importlib, os, re, tempfile
os.environ.update({"VENDOR_CHUNK": "64"})
import torch, torch.distributed as dist


def check(what, got, want):
    if not torch.equal(got, want):
        print(f"rank {dist.get_rank()}, {what}: got {got.tolist()}, wanted {want.tolist()}", flush=True)
        os._exit(1)


def main(rank, backend, init_method):
    os.environ.update([{"VENDOR_SEAT": "0 0 2 False"}, {"VENDOR_SEAT": "1 1 2 False"}][rank])
    if backend == "reference":  # A sound backend, to compare with.
        importlib.import_module("c10d_cts.backends.reference.cpu")
    elif backend not in dist.Backend.backend_list:
        importlib.import_module("vendor_cts")
        importlib.import_module("vendor_backend")
    faulthandler.dump_traceback_later(60, exit=True)  # Ends a hang.
    dist.init_process_group(backend, init_method, rank=rank, world_size=2)
    try:
        torch.manual_seed(0)  # Every rank draws the inputs of all.
        given = torch.randint(1, 100, (2, 2), dtype=torch.float32)
        x = torch.zeros(2, 3)[..., 0].copy_(given[rank])
        dist.broadcast(x, src=0)
        check("broadcast", x, given[0])
    except Exception as error:  # A clear refusal would be right too.
        if not re.search("(?i)contiguous|dense|support|cannot use|scalar type", str(error).replace(backend, "")):
            raise
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="vendor")
    backend = parser.parse_args().backend
    if rank := os.getenv("RANK") or os.getenv("OMPI_COMM_WORLD_RANK"):
        main(int(rank), backend, "env://")
    else:
        with tempfile.TemporaryDirectory() as folder:
            args = (backend, f"file://{folder}/store")
            torch.multiprocessing.start_processes(main, args, 2, start_method="fork")
