"""A wrong requirement or descriptor is refused where it is written."""

import re

import pytest

from c10d_cts import CORE, EXTENDED, Descriptor, Variant, requirement


@pytest.mark.parametrize(
    ("id", "level", "needs", "message"),
    [
        ("barier.x", CORE, [], "did you mean 'barrier'?"),
        ("barrier.Two Words", CORE, [], "lower-case words with hyphens"),
        ("barrier.x", "cor", [], "did you mean 'core'?"),
        ("barrier.x", EXTENDED, [], "an extended requirement needs features"),
        ("barrier.x", CORE, ["tags"], "a core one needs none"),
        ("barrier.x", EXTENDED, ["tag"], "did you mean 'tags'?"),
        ("barrier.x", CORE, [], "needs a docstring"),
    ],
)
def test_bad_requirement(id, level, needs, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        requirement(id, level=level, basis="", needs=needs)(lambda rank: None)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"features": {"tag"}}, "did you mean 'tags'?"),
        ({"devices": "cpu"}, "devices must be a list"),
        ({"variants": []}, "at least one Variant"),
        ({"variants": ["lazy"]}, "at least one Variant"),
        ({"variants": [Variant(), Variant()]}, "two variants have the same name"),
        ({"name": "Mine"}, "a name has lower-case letters"),
        ({"name": "cpu:gloo, cuda:nccl"}, "write a pair as in"),
        ({"name": "gloo,nccl"}, "write a pair as in"),
        ({"name": "cpu:gloo,cpu:mpi"}, "names the device type cpu twice"),
        ({"name": "cpu:gloo,cuda:nccl", "devices": ["xpu"]}, "unknown device type 'xpu'"),
    ],
)
def test_bad_descriptor(fields, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        Descriptor(**{"name": "mine", **fields})


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"env": {"CHUNK": 64}}, "env must map names to strings"), ({"torch": "2.8"}, "a range")],
)
def test_bad_variant(fields, message):
    with pytest.raises(ValueError, match=message):
        Variant("mine", **fields)


def test_variant_knows_its_versions_of_torch():
    lazy = Variant("lazy", torch=">=2.8")
    assert lazy.skip_reason("2.8.0a0+git1") == lazy.skip_reason("2.13.0+cpu") == ""
    assert lazy.skip_reason("2.6.0") == "the lazy variant needs torch >=2.8, not 2.6.0"
