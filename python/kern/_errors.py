"""The exceptions for the C API's statuses, and for arguments of the wrong class."""


class OutOfRangeError(IndexError, ValueError):
    """A value in an array is wrong, such as an index past its table.

    The call that had the value changed no table and no optimizer state. On CUDA a later call raises it,
    and does nothing else.
    """


def exception_for(status: int) -> type[Exception]:
    return {1: ValueError, 2: OutOfRangeError, 3: NotImplementedError, 4: MemoryError}.get(
        status, RuntimeError
    )


def wrong_type(name: str, value: object, wanted: str) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")
