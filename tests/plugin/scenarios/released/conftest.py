from vendor_cts import VENDOR  # noqa: F401
