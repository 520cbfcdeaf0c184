"""The operators that remove repeated indices, and that give raw ids rows of their own."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from kern import _native
from kern.fbgemm._ops.library import define, dynamic_size, on_host

# ---- Unique indices ----


def _features_per_table(first_rows: list[int], first_features: list[int]) -> list[int]:
    """`first_rows` has each feature's table's start among all rows. In `first_features`, entries repeat."""
    features = len(first_rows) - 1
    if first_features[0] != 0 or first_features[-1] != features:
        raise ValueError(f"hash_size_offsets must run from 0 to the number of features, {features}")
    sizes = []
    for begin, end in pairwise(first_features):
        if end - begin > 1 and first_rows[begin] != first_rows[end - 1]:
            raise NotImplementedError(
                f"hash_size_offsets groups features {begin} to {end - 1}, which hash_size_cumsum puts in "
                "different tables"
            )
        if end != begin:
            sizes.append(end - begin)
    return sizes


def _unique_indices(
    hash_size_cumsum: Tensor, hash_size_offsets: Tensor, offsets: Tensor, indices: Tensor
) -> tuple[Tensor, ...]:
    """An index past the end of its table stays in that table, so that the lookup reports it."""
    first_rows = on_host(hash_size_cumsum).tolist()
    groups = _features_per_table(first_rows, on_host(hash_size_offsets).tolist())
    unique, new_offsets, inverse, count = _native.jagged_unique(
        indices, offsets, "offsets", len(first_rows) - 1, groups or None, None
    )
    return _native.offsets_to_lengths(new_offsets, None), new_offsets, unique[:count], inverse


def _fake_unique_indices(
    hash_size_cumsum: Tensor, hash_size_offsets: Tensor, offsets: Tensor, indices: Tensor
) -> tuple[Tensor, ...]:
    lengths, unique = offsets.new_empty(offsets.numel() - 1), indices.new_empty(dynamic_size())
    return lengths, offsets.new_empty(offsets.shape), unique, indices.new_empty(indices.shape)


define(
    "jagged_unique_indices(Tensor hash_size_cumsum, Tensor hash_size_offsets, Tensor offsets, "
    "Tensor indices) -> (Tensor, Tensor, Tensor, Tensor)",
    _unique_indices,
    _fake_unique_indices,
)

# ---- Zero-collision hashing ----


def _create_buffers(
    size: int, support_evict: bool = False, device: torch.device | None = None, long_type: bool = False
) -> tuple[Tensor, Tensor | None]:
    identities = torch.full((size, 1), -1, dtype=torch.int64 if long_type else torch.int32, device=device)
    return identities, torch.full_like(identities, -1, dtype=torch.int32) if support_evict else None


def _lacks(option: str) -> NotImplementedError:
    return NotImplementedError(f"kern's zero_collision_hash lacks {option}")


def _reserved_slots(opt_in_prob: int, num_reserved_slots: int) -> int:
    if opt_in_prob == num_reserved_slots == -1:
        return 0
    if not 0 < opt_in_prob <= 100 or num_reserved_slots < 1:
        raise ValueError(
            "opt_in_prob must be in [1, 100] and num_reserved_slots at least 1, or both must be -1; they are "
            f"{opt_in_prob} and {num_reserved_slots}"
        )
    return num_reserved_slots


def _distinct_slots(evicted: Tensor) -> Tensor:
    slots = evicted[evicted >= 0]
    if slots.numel() < 2:
        return slots
    unique, _, _, count = _native.jagged_unique(
        slots, slots.new_tensor(slots.shape), "lengths", 1, None, None
    )
    return unique[:count]


def _hash(
    input: Tensor,
    identities: Tensor,
    max_probe: int,
    circular_probe: bool = False,
    exp_hours: int = -1,
    readonly: bool = False,
    local_sizes: Tensor | None = None,
    offsets: Tensor | None = None,
    metadata: Tensor | None = None,
    output_on_uvm: bool = False,
    disable_fallback: bool = False,
    _modulo_identity_DPRECATED: bool = False,
    input_metadata: Tensor | None = None,
    eviction_threshold: int = -1,
    eviction_policy: int = 0,
    opt_in_prob: int = -1,
    num_reserved_slots: int = -1,
    opt_in_rands: Tensor | None = None,
    runtime_meta: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """A `readonly` call takes the arguments of an insertion too, which cannot change what it finds."""
    if not circular_probe:
        raise _lacks("circular_probe=False")
    if identities.dtype is not torch.int64:
        raise _lacks("identities of 32 bits: pass long_type=True to create_zch_buffer")
    if exp_hours != -1:
        raise _lacks("exp_hours: pass input_metadata and eviction_threshold")
    if output_on_uvm and not input.is_cpu:
        raise _lacks("output_on_uvm")
    ids = input.long() if input.dtype is torch.int32 else input
    reserved = _reserved_slots(opt_in_prob, num_reserved_slots)
    search = (
        ids,
        offsets,
        local_sizes,
        identities,
        max_probe,
        reserved,
        "skip" if disable_fallback else "share",
    )
    if readonly:
        return _native.slots_find(*search, None), None

    if runtime_meta is not None:
        raise _lacks("runtime_meta, which is TorchRec's track_id_freq")
    if eviction_policy not in (0, 1):
        raise _lacks(f"eviction_policy={eviction_policy}")
    if (metadata is None) != (input_metadata is None):
        raise ValueError("an insertion takes both metadata and input_metadata, or neither")
    if opt_in_rands is not None and not reserved:
        raise ValueError("opt_in_rands need an opt_in_prob")
    admitted = None if opt_in_rands is None else (opt_in_rands < opt_in_prob).view(torch.uint8)
    eviction = "lowest" if eviction_policy else "first"
    slots, evicted = _native.slots_insert(
        *search, metadata, eviction, input_metadata, eviction_threshold, admitted, None
    )
    return slots, None if evicted is None else _distinct_slots(evicted)


def _fake_hash(
    input: Tensor,
    identities: Tensor,
    max_probe: int,
    circular_probe: bool = False,
    exp_hours: int = -1,
    readonly: bool = False,
    local_sizes: Tensor | None = None,
    offsets: Tensor | None = None,
    metadata: Tensor | None = None,
    *rest: Any,
) -> tuple[Tensor, Tensor | None]:
    slots = input.new_empty(input.shape, dtype=torch.int64)
    if readonly or metadata is None:
        return slots, None
    return slots, slots.new_empty(0 if input.is_meta else dynamic_size())


define(
    "create_zch_buffer(int size, bool support_evict=False, Device? device=None, bool long_type=False) "
    "-> (Tensor, Tensor)",
    _create_buffers,
    _create_buffers,
)
define(
    "zero_collision_hash(Tensor input, Tensor identities, int max_probe, bool circular_probe=False, "
    "int exp_hours=-1, bool readonly=False, Tensor? local_sizes=None, Tensor? offsets=None, "
    "Tensor? metadata=None, bool output_on_uvm=False, bool disable_fallback=False, "
    "bool _modulo_identity_DPRECATED=False, Tensor? input_metadata=None, int eviction_threshold=-1, "
    "int eviction_policy=0, int opt_in_prob=-1, int num_reserved_slots=-1, Tensor? opt_in_rands=None, "
    "Tensor? runtime_meta=None) -> (Tensor, Tensor)",
    _hash,
    _fake_hash,
)
