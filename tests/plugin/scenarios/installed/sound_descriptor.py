from pathlib import Path

from c10d_cts import Descriptor, Variant

SOUND = Descriptor(
    "sound",
    features={"abort"},
    variants=[Variant(), Variant("future", torch=">=99")],
    imports=["sound_backend"],
    expectations=Path(__file__).with_name("sound.toml"),
)
