"""Tables on SSDs and in key-value stores. TorchRec imports these names, and kern lacks the tables."""

import enum

ASSOC = 32


class BackendType(enum.IntEnum):
    SSD = 0
    DRAM = 1
    PS = 2
    DRAM_SSD = 3


class Unsupported:
    """A class that can be named in annotations and in isinstance(), and refuses to be built."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError(
            f"kern.fbgemm lacks {type(self).__name__}: kern keeps no tables on SSDs or in key-value stores"
        )


class SSDTableBatchedEmbeddingBags(Unsupported): ...


class KVEmbeddingInference(Unsupported): ...


class PartiallyMaterializedTensor(Unsupported): ...


class EvictionPolicy(Unsupported): ...


class KVZCHParams(Unsupported): ...


class KVZCHTBEConfig(Unsupported): ...
