# The emulated package appends this file to kern/_runtime.py: see seam.c.
from kern._runtime import device_number as shipped_device_number
from kern._types import Device


def device_number(device: Device) -> int:
    """PyTorch's CPU is the emulated GPU. The string "cpu" still names the real CPU."""
    return 0 if not isinstance(device, str) and str(device) == "cpu" else shipped_device_number(device)
