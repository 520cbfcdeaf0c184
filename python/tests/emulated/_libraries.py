# The emulated package appends this file to kern/_libraries.py: see seam.c.

IS_EMULATED = True


def current_stream(model: object, device: int) -> int:
    return 0
