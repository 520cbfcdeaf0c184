"""FBGEMM's inference module on CUDA, against the bits that the CPU's kernels give."""

import copy
import io

import numpy as np
import pytest
import torch
from inference_tables import ROWS, TYPES, expected, new_batch, new_tables, random_weights, reads_its_rows

from kern.fbgemm._types import CacheAlgorithm, EmbeddingLocation

pytestmark = pytest.mark.cuda

DEVICE, MANAGED, CACHED = (
    EmbeddingLocation.DEVICE,
    EmbeddingLocation.MANAGED,
    EmbeddingLocation.MANAGED_CACHING,
)
PLACEMENTS = {
    "device": {"locations": (DEVICE,)},
    "managed": {"locations": (MANAGED,)},
    "lru": {"locations": (CACHED,), "cache_load_factor": 1.0},
    "mixed": {"locations": (CACHED, DEVICE, MANAGED), "cache_sets": 3, "cache_algorithm": CacheAlgorithm.LFU},
    "enforce_hbm": {"locations": (CACHED,), "enforce_hbm": True},
}


@pytest.mark.parametrize("options", PLACEMENTS.values(), ids=PLACEMENTS)
def test_lookups_see_every_write(device, options):
    tables, batch = new_tables(device=device, **options), new_batch(device)
    (first, _), *_ = tables.split_embedding_weights()
    assert reads_its_rows(tables, batch)
    tables.assign_embedding_weights(random_weights())
    assert reads_its_rows(tables, batch)
    with torch.inference_mode():
        first.add_(1)
        assert reads_its_rows(tables, batch)
    first[int(batch[0][0])].data.add_(1)  # PyTorch does not count this write
    assert reads_its_rows(tables, batch)
    assert reads_its_rows(copy.deepcopy(tables), batch)
    assert (tables.cache_info() is None) == (options["locations"] == (DEVICE,) or "enforce_hbm" in options)


def test_writes_through_numpy_are_refused_or_seen(device):
    tables, batch = new_tables(device=device, **PLACEMENTS["lru"]), new_batch(device)
    rows = tables.split_embedding_weights(False)[0][0]
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(rows)[0] = 1
    first_table = tables.weights_uvm.numpy()[: rows.numel()].reshape(rows.shape)
    assert reads_its_rows(tables, batch)
    first_table[:, 4:] += 1
    assert reads_its_rows(tables, batch)
    first_table[int(batch[0][0]), 4] += 1  # nothing can notice a few bytes
    tables.reset_cache_states()
    assert reads_its_rows(tables, batch)


def test_views_from_the_meta_device_announce_their_writes(device):
    tables, batch = new_tables(device="meta", weight_lists=None, **PLACEMENTS["lru"]), new_batch(device)
    tables.initialize_weights()
    (first, _), *_ = tables.split_embedding_weights()
    tables, first = copy.deepcopy((tables, first))
    tables.to_empty(device=device).assign_embedding_weights(random_weights())
    assert reads_its_rows(tables, batch)
    misses = tables.cache_info().misses
    assert reads_its_rows(tables, batch) and tables.cache_info().misses == misses  # a read keeps the cache
    first[int(batch[0][0]), 0].data.add_(1)
    assert reads_its_rows(tables, batch)


def test_the_cache_has_its_size_and_takes_a_prefetch(device):
    tables, batch = new_tables(device=device, **PLACEMENTS["lru"]), new_batch(device)
    for _ in range(10):  # more than a cache has tickets
        tables.prefetch(*batch)
    fetched = tables.cache_info()
    assert reads_its_rows(tables, batch)
    assert tables.cache_info().misses == fetched.misses > 0
    assert fetched.slots >= ROWS * len(TYPES)
    assert new_tables(device=device, **PLACEMENTS["mixed"]).cache_info().slots == 3 * 32


@pytest.mark.parametrize("placement", ["device", "mixed"])
def test_a_loaded_script_prunes_skips_and_sees_writes(device, placement):
    remaps = [torch.randint(-1, ROWS, (ROWS,), dtype=torch.int32) for _ in TYPES]
    file = io.BytesIO()
    torch.jit.save(
        torch.jit.script(new_tables(device=device, index_remapping=remaps, **PLACEMENTS[placement])), file
    )
    tables, batch = torch.jit.load(io.BytesIO(file.getvalue())), new_batch(device)
    batch[0][2] = ROWS
    with pytest.warns(RuntimeWarning, match="1 ids so far"):
        assert np.array_equal(tables(*batch).cpu(), expected(tables, *batch, remaps, bad_indices="skip"))
    tables.split_embedding_weights()[0][0].add_(1)
    assert np.array_equal(tables(*batch).cpu(), expected(tables, *batch, remaps, bad_indices="skip"))
    assert tables.bounds_check_warning.item() == 2


@pytest.mark.hardware
def test_tables_move_between_the_devices(device):
    tables, batch = new_tables(), new_batch()
    (first, _), *_ = tables.split_embedding_weights()
    for place in device, torch.device("cpu"):
        tables.to(place)
        first.add_(1)
        assert first.device == tables(*batch).device == place
        assert reads_its_rows(tables, batch)
