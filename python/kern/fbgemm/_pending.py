"""Names that TorchRec imports and that have no implementation yet."""

from ._key_value import Unsupported


class IntNBitTableBatchedEmbeddingBagsCodegen(Unsupported): ...


def rounded_row_size_in_bytes(*args: object, **kwargs: object) -> int:
    raise NotImplementedError("kern.fbgemm lacks rounded_row_size_in_bytes")
