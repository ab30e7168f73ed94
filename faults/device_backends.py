"""Registers the faults over `reference_device`. Only their own ranks import this.

Importing `DeviceGroup` makes `virtual` the accelerator of the whole process.
"""

import types

from c10d_cts.backends.reference.device import DeviceGroup, register
from faults.bases import DeviceFault
from faults.catalogue import FAULTS

for name, fault in FAULTS.items():
    if issubclass(fault.implementation, DeviceFault):
        bases = (fault.implementation, DeviceGroup)
        register(name, types.new_class(fault.implementation.__name__, bases))
