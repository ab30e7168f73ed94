from imported import IMPORTED  # noqa: F401

from c10d_cts import Descriptor, Variant

MINE = Descriptor("mine", imports=["mine"], variants=[Variant(env={"CHUNK": "64"})])
