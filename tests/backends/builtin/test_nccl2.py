"""The names that torch 2.14 adds beside nccl."""

from c10d_cts.backends.builtin import DESCRIPTORS, NCCL, NCCL2, NCCL_LAZY, NCCL_LEGACY


def test_no_two_built_in_targets_have_one_id():
    ids = [target.id for backend in DESCRIPTORS for target in backend.targets()]
    assert len(ids) == len(set(ids))


def test_nccl_means_one_class_whatever_the_environment_says():
    assert {variant.env["TORCH_DIST_USE_NCCL2"] for variant in NCCL.variants} == {"0"}


def test_each_implementation_has_one_expectations_file():
    assert NCCL_LEGACY.expectations == NCCL.expectations
    assert NCCL_LAZY.expectations == NCCL2.expectations != NCCL.expectations
