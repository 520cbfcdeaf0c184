"""Calls the bare kernel of ceilings.cu, which moves a case's bytes and computes nothing."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_int, c_int64, c_void_p
from functools import partial

from torch import Tensor

from kit.card import Card
from kit.clock import Call

LOADS_IN_FLIGHT = (1, 2, 4, 8)  # the variants that ceilings.cu compiles
DENSE_ROW_BYTES = 512

# Enqueues one launch, with so many loads in flight in each thread.
Pass = Callable[[int], None]


class Rows(ctypes.Structure):
    """As in ceilings.cu."""

    _fields_ = (("matrix", c_void_p), ("indices", c_void_p), ("count", c_int64), ("row_bytes", c_int64))


def prepare(card: Card, groups: Sequence[Rows], dense: Tensor, rewrites: bool) -> Pass:
    array, move_rows = (Rows * len(groups))(*groups), card.ceilings.kit_move_rows
    move_rows.argtypes = (c_void_p, c_int, c_void_p, c_int64, c_int, c_int, c_void_p)
    move_rows.restype = ctypes.c_char_p
    stream = card.stream()

    def launch(loads: int) -> None:
        if error := move_rows(array, len(array), dense.data_ptr(), dense.nbytes, rewrites, loads, stream):
            raise RuntimeError(f"the ceiling's kernel failed: {error.decode()}")

    return launch


def indexed(sources: Sequence[tuple[Tensor, Tensor]]) -> list[Rows]:
    return [Rows(m.data_ptr(), indices.data_ptr(), len(indices), m[0].nbytes) for m, indices in sources]


def gather(card: Card, sources: Sequence[tuple[Tensor, Tensor]], output: Tensor) -> Pass:
    """Reads the rows that each pair of a matrix and indices names, and fills `output`.

    Here and below, the caller keeps the rows and the indices alive.
    """
    return prepare(card, indexed(sources), output, rewrites=False)


def rewrite(card: Card, sources: Sequence[tuple[Tensor, Tensor]], gradient: Tensor) -> Pass:
    """Reads `gradient`, and reads the named rows and writes them back as they were."""
    return prepare(card, indexed(sources), gradient, rewrites=True)


def sweep(card: Card, source: Tensor, output: Tensor) -> Pass:
    """Reads `source` from end to end, and fills `output`."""
    rows = Rows(source.data_ptr(), None, source.nbytes // DENSE_ROW_BYTES, DENSE_ROW_BYTES)
    return prepare(card, [rows], output, rewrites=False)


def variants(passes_of_turn: Callable[[int], Sequence[Pass]]) -> dict[str, Call]:
    def call(loads: int, turn: int) -> None:
        for launch in passes_of_turn(turn):
            launch(loads)

    return {f"{loads} in flight": partial(call, loads) for loads in LOADS_IN_FLIGHT}
