"""Its descriptor."""

from pathlib import Path

from c10d_cts import Descriptor, Nonblocking, Seat, Variant


def rank_env(seat: Seat):
    return {"VENDOR_SEAT": f"{seat.index} {seat.local_rank} {seat.local_size} {seat.shares_device}"}


def complaints():
    from c10d_cts.backends.reference import complaints

    return complaints.peek()


VENDOR = Descriptor(
    "vendor",
    devices=["cpu"],
    features={"store_init", "tags", "timeouts"},
    imports=["vendor_backend"],
    variants=[
        Variant(env={"VENDOR_CHUNK": "64"}),
        Variant("large", env={"VENDOR_CHUNK": "4096"}, on_request=True, torch=">=2.8"),
    ],
    expectations=Path(__file__).with_name("vendor.toml"),
    nonblocking=Nonblocking(lambda blocking: None, "VENDOR_NONBLOCKING", "VENDOR_TIMEOUT"),
    complaints=complaints,
    rank_env=rank_env,
    library_version=lambda: "vendor 1.0",
    remedy="install the vendor's wheel",
)
