"""FBGEMM's inference module with a table of each type, and what kern's functions give for it."""

import numpy as np
import torch

import kern
from kern.fbgemm._inference import IntNBitTableBatchedEmbeddingBagsCodegen as Tables
from kern.fbgemm._types import EmbeddingLocation, SparseType

ROWS, DIM, BATCH = 50, 12, 4
FORMATS = {"INT8": "tbe_q8", "INT4": "tbe_q4", "INT2": "tbe_q2", "FP8": "tbe_fp8"}
FLOATS = {"FP16": torch.float16, "BF16": torch.bfloat16, "FP32": torch.float32}
TYPES = [*FORMATS, *FLOATS]


def random_rows(name):
    values = torch.randn(ROWS, DIM)
    if name in FLOATS:
        return values.to(FLOATS[name]).view(torch.uint8), None
    packed = torch.from_numpy(kern.pack_rows(values.numpy(), FORMATS[name]))
    return (packed, None) if name == "FP8" else (packed[:, 4:], packed[:, :4])


def random_weights():
    return [random_rows(name) for name in TYPES]


def new_tables(locations=(EmbeddingLocation.HOST,), **options):
    """The tables take their locations from a cycle."""
    places = zip(TYPES, locations * len(TYPES), strict=False)
    specs = [(name, ROWS, DIM, SparseType[name], location) for name, location in places]
    defaults = {"output_dtype": SparseType.FP32, "device": "cpu", "row_alignment": 16}
    return Tables(specs, **defaults | {"weight_lists": random_weights()} | options)


def new_batch(device="cpu", size=BATCH):
    offsets = torch.nn.functional.pad(torch.randint(1, 4, (len(TYPES) * size,)).cumsum(0), (1, 0))
    return torch.randint(ROWS, (int(offsets[-1]),)).to(device), offsets.to(device)


def expected(tables, indices, offsets, remaps=None, **options):
    """On the CPU, from copies of the rows that the module shows."""
    copies = []
    for name, (rows, _), remap in zip(
        TYPES, tables.split_embedding_weights(False), remaps or [None] * len(TYPES), strict=True
    ):
        rows, remap = rows.cpu().clone(), None if remap is None else remap.numpy()
        if name in FLOATS:
            copies.append(kern.Table(rows.view(FLOATS[name])[:, :DIM].float().numpy(), remap=remap))
        else:
            copies.append(kern.Table(rows.numpy(), FORMATS[name], dim=DIM, remap=remap))
    return kern.embedding_forward(copies, kern.Bags(indices.cpu().numpy(), offsets.cpu().numpy(), **options))


def reads_its_rows(tables, batch, call=None):
    return np.array_equal((tables if call is None else call)(*batch).cpu().numpy(), expected(tables, *batch))
