"""Unmodified programs under `c10d-cts emulate`."""

import sys

STYLES = ["ddp", "compiled", "autocast", "fsdp2", "tensor_parallel", "pipeline", "checkpoint"]


def test_every_parallel_style_matches_one_cpu_process(emulating_project):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    ran = emulating_project.add("programs").cli(
        "emulate", "--devices", "2", "--", *torchrun, "train.py", "saved", *STYLES
    )
    assert ran.code == 0, ran.stderr
    matches = {line for line in ran.stdout.splitlines() if "matches" in line}
    assert matches == {f"{style} matches on rank {rank}" for style in STYLES for rank in (0, 1)}


def test_command_sees_the_devices_and_keeps_its_exit_code(emulating_project):
    code = "from torch import cuda; print(cuda.get_device_capability()); exit(cuda.device_count())"
    flags = ("--devices", "5", "--capability", "8.6")
    ran = emulating_project.cli("emulate", *flags, "--", sys.executable, "-c", code)
    assert (ran.code, ran.stdout) == (5, "(8, 6)"), ran.stderr
