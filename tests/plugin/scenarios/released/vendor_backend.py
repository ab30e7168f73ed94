"""A third party's backend. Its broadcast ignores strides."""

from c10d_cts.backends.reference.cpu import ReferenceGroup
from c10d_cts.backends.torch_internals.python_backend import register


class VendorGroup(ReferenceGroup):
    def broadcast_step(self, tensor, root):
        return super().broadcast_step(tensor.as_strided([tensor.numel()], [1]), root)


register("vendor", VendorGroup)
