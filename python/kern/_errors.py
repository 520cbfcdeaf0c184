"""The exceptions for the C API's statuses, and for arguments of the wrong class."""


class OutOfRangeError(IndexError, ValueError):
    """A value in an array is wrong, such as an index past its table.

    The call that had the value changed no table and no optimizer state. On CUDA a later call raises it,
    and does nothing else.
    """


_EXCEPTIONS: dict[int, type[Exception]] = {
    1: ValueError,  # KERN_INVALID_ARGUMENT
    2: OutOfRangeError,  # KERN_OUT_OF_RANGE
    3: NotImplementedError,  # KERN_UNSUPPORTED
    4: MemoryError,  # KERN_OUT_OF_MEMORY
}


def exception_for(status: int) -> type[Exception]:
    return _EXCEPTIONS.get(status, RuntimeError)


def wrong_type(name: str, value: object, wanted: str) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")
