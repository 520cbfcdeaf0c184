"""The exception for each of the C API's statuses."""


class OutOfRangeError(IndexError, ValueError):
    """A value in an array is wrong, such as an index past its table. No table or optimizer state changed."""


def exception_for(status: int) -> type[Exception]:
    return {1: ValueError, 2: OutOfRangeError, 3: NotImplementedError, 4: MemoryError}.get(
        status, RuntimeError
    )
