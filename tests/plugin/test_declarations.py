"""A wrong requirement or descriptor is refused where it is written."""

import re

import pytest

from c10d_cts import CORE, EXTENDED, Descriptor, requirement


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
        ({"variants": []}, "at least one device and one variant"),
    ],
)
def test_bad_descriptor(fields, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        Descriptor("mine", **fields)
