"""The kernels against the oracle: plain torch, and Triton's in its interpreter."""

import importlib.util
import time

import pytest
import torch

from c10d_cts.conformance.support.collectives import CORE_DTYPES as DTYPES
from c10d_cts.conformance.support.kernels import with_torch
from c10d_cts.conformance.support.kernels.device import Kernels, spin
from c10d_cts.conformance.support.kernels.pattern import Pattern

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
interpreted = pytest.mark.world(size=1, env={"TRITON_INTERPRET": "1"})


def check_against_oracle(kernels, dtype, block):
    # The seed wraps around 32 bits within the tensor.
    pattern = Pattern.total(Pattern.of_ranks(2**32 - 5, dtype, 3))
    for length in (0, 1, block, 2 * block + 3):
        guarded = torch.full([length + 2], 77, dtype=dtype)
        tensor, tally = guarded[1:-1], torch.full([2], -1)
        kernels.fill(tensor, pattern)
        assert guarded.tolist() == [77, *map(pattern.at, range(length)), 77]
        kernels.check(tensor, pattern, tally)
        assert tally.tolist() == [0, length]
    for wrong, index in enumerate([length - 1, block + 9, block + 2, 0], 1):
        tensor[index] = torch.nan if dtype.is_floating_point and wrong == 2 else tensor[index] + 1
        kernels.check(tensor, pattern, tally)
        assert tally.tolist() == [wrong, index]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_plain_kernels_match_the_oracle(dtype):
    check_against_oracle(with_torch, dtype, 1 << 16 if dtype == torch.float32 else 100)


@needs_triton
@interpreted
def test_triton_kernels_match_the_oracle(rank):
    from c10d_cts.conformance.support.kernels import with_triton

    for dtype in DTYPES:
        check_against_oracle(with_triton, dtype, with_triton.block_length(dtype.itemsize))


@needs_triton
@interpreted
def test_triton_delay_spins_until_the_clock_has_passed(rank):
    from c10d_cts.conformance.support.kernels import with_triton

    clock = iter(range(10**6, 10**7, 1000))
    with pytest.MonkeyPatch.context() as patch:  # The interpreter has no device clock.
        patch.setattr(with_triton, "nanoseconds_now", lambda: next(clock))
        with_triton.delay(50e-6)
    assert next(clock) == 10**6 + 51_000


@needs_triton
@pytest.mark.world(size=1, timeout=120)
@pytest.mark.parametrize("architecture", [80, 90])
def test_triton_kernels_compile(rank, architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0")  # Triton 3.9 warns when it is unset.
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from c10d_cts.conformance.support.kernels import with_triton

    def compiled(kernel, element="fp32", size=4):
        types = {"data": f"*{element}", "tally": "*i64", "length": "i64", "BLOCK": "constexpr"}
        signature = {name: types.get(name, "i32") for name in kernel.arg_names}
        takes_data = "data" in signature
        constants = {"BLOCK": with_triton.block_length(size)} if takes_data else {}
        aligned = {(0,): [["tt.divisibility", 16]]} if takes_data else {}
        built = triton.compile(
            ASTSource(kernel, signature, constants, aligned),
            target=GPUTarget("cuda", architecture, 32),
            options={"num_warps": with_triton.WARPS},
        )
        assert built.asm["cubin"].startswith(b"\x7fELF")
        assert f".target sm_{architecture}" in built.asm["ptx"]
        return built.asm["ptx"]

    # Without 16-byte accesses, neither could come near the memory's speed.
    assert "st.global.v4" in compiled(with_triton.fill_kernel)
    assert "ld.global.v4" in compiled(with_triton.check_kernel)
    assert "ld.global.v4" in compiled(with_triton.check_kernel, "bf16", 2)
    assert compiled(with_triton.delay_kernel).count("%globaltimer") >= 2


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("ranks", [1, 2, 8, 32])
def test_sums_over_ranks_are_exact_and_ranks_differ(dtype, ranks):
    patterns = Pattern.of_ranks(11, dtype, ranks)
    rows = [[pattern.at(index) for index in range(300)] for pattern in patterns]
    total = torch.zeros(300, dtype=dtype)
    for row in rows:
        total += torch.tensor(row).to(dtype)
    assert total.tolist() == [Pattern.total(patterns).at(index) for index in range(300)]
    assert len(set(rows[0])) > 1
    assert all(rows[at] != rows[at - 1] for at in range(1, ranks))


def test_a_wrong_element_is_named_with_what_belongs_there():
    kernels, tensor = Kernels(torch.device("cpu")), torch.empty(10)
    (pattern,) = Pattern.of_ranks(0, tensor.dtype, 1)
    kernels.fill(tensor, pattern)
    tensor[7:] = -1
    found = kernels.check(tensor, pattern).describe()
    assert found.startswith("3 of 10 ")
    assert found.endswith(f"first [7], where {pattern.at(7)} belongs")


def test_delay_without_a_clock_repeats_a_timed_pass(monkeypatch):
    ticks, passes = iter(range(100)), []
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks) / 4)
    spin(torch.device("cpu"), 0)
    monkeypatch.setattr(torch.Tensor, "cos_", lambda tensor: passes.append(tensor))
    spin(torch.device("cpu"), 2.1)
    assert len(passes) == 9
