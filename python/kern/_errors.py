"""The exception for KERN_OUT_OF_RANGE, and that for arguments of the wrong class."""


class OutOfRangeError(IndexError, ValueError):
    """A value in an array is wrong, such as an index past its table.

    The call that had the value changed no table and no optimizer state. On CUDA a later call raises it,
    and does nothing else.
    """


def wrong_type(name: str, value: object, wanted: str) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")
