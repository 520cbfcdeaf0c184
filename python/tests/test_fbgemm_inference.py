"""FBGEMM's inference module by itself. tests/torchrec compares it with the real one."""

import copy
import gc
import io
import pickle
import warnings
import weakref

import numpy as np
import pytest
import torch
from inference_tables import (
    BATCH,
    DIM,
    ROWS,
    TYPES,
    Tables,
    expected,
    new_batch,
    new_tables,
    random_weights,
    reads_its_rows,
)
from torch import nn

import kern
from kern.fbgemm import _inference_lookup
from kern.fbgemm._types import BoundsCheckMode, EmbeddingLocation, PoolingMode, RecordCacheMetrics, SparseType

HOST = EmbeddingLocation.HOST


def reloaded(scripted):
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def compiled(module):
    torch.compiler.reset()
    return torch.compile(module, backend="aot_eager", fullgraph=True)


FORMS = {
    "eager": lambda module: module,
    "fx": torch.fx.symbolic_trace,
    "script": lambda module: reloaded(torch.jit.script(module)),
    "trace": lambda module: torch.jit.trace(module, new_batch()),
    "compile": compiled,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_bad_ids_are_skipped_counted_and_reported(form):
    tables = new_tables()
    module = form(tables)
    assert reads_its_rows(tables, new_batch(), module)
    indices, offsets = new_batch(size=3)
    indices[0], indices[-1] = ROWS, -2
    given = indices.clone()
    with pytest.warns(RuntimeWarning, match="2 ids so far"):
        result = module(indices, offsets)
    assert np.array_equal(result, expected(tables, indices, offsets, bad_indices="skip"))
    assert module.bounds_check_warning.item() == 2
    assert torch.equal(indices, given)


def test_the_other_modes_of_checking():
    indices, offsets = new_batch()
    indices[1] = ROWS
    for mode in BoundsCheckMode.FATAL, BoundsCheckMode.NONE:
        with pytest.raises(kern.OutOfRangeError):
            new_tables(bounds_check_mode=mode)(indices, offsets)
    quiet = new_tables(bounds_check_mode=BoundsCheckMode.IGNORE)
    with warnings.catch_warnings(action="error"):
        quiet(indices, offsets)
    assert quiet.bounds_check_warning.item() == 1
    with pytest.raises(kern.OutOfRangeError, match="offset"):
        quiet(indices, offsets.flip(0))


@pytest.mark.parametrize("pooling", [PoolingMode.MEAN, PoolingMode.NONE])
@pytest.mark.parametrize("output", [SparseType.FP16, SparseType.BF16])
def test_results_on_the_meta_device_have_the_real_form(pooling, output):
    options, batch = {"pooling_mode": pooling, "output_dtype": output}, new_batch()
    tables, on_meta = new_tables(**options), new_tables(device="meta", **options)
    result = tables(*batch)
    wanted = torch.from_numpy(expected(tables, *batch, pooling=pooling.name.lower()))
    assert torch.equal(result, wanted.to(output.as_dtype()))
    for inputs in batch, [x.to("meta") for x in batch]:
        shadow = on_meta(*inputs)
        assert (shadow.is_meta, shadow.shape, shadow.dtype) == (True, result.shape, result.dtype)


def test_sample_weights():
    tables, batch = new_tables(), new_batch()
    weights = torch.rand(len(batch[0])).half().requires_grad_()
    wanted = expected(tables, *batch, sample_weights=weights.detach().float().numpy())
    assert np.array_equal(tables(*batch, weights.detach()), wanted)
    result = tables(*batch, weights)
    assert np.array_equal(result.detach(), wanted)
    with pytest.warns(UserWarning, match="autograd kernel was not registered"):
        result.sum().backward()
    with pytest.raises(NotImplementedError, match="per_sample_weights"):
        new_tables(pooling_mode=PoolingMode.NONE)(*batch, weights.detach())


def test_remappings_follow_a_load():
    def remappings(pruned):
        return [torch.randint(-1, ROWS, (ROWS,)) if t == pruned else None for t in range(len(TYPES))]

    first, second, batch = remappings(0), remappings(3), new_batch()
    tables = new_tables(index_remapping=first)
    for module in tables, torch.jit.script(tables):
        for remaps in first, second:
            module.load_state_dict(new_tables(index_remapping=remaps).state_dict())
            assert np.array_equal(module(*batch), expected(tables, *batch, remaps))
    with pytest.raises(ValueError, match="remapping of 'INT8'"):
        tables.set_index_remappings([torch.tensor([ROWS]), *first[1:]])


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def through_meta(pair):
    pair[0].to("meta").to_empty(device="cpu")
    return pair


def given_new_memory(pair):
    pair[0].weights_host = pair[0].weights_host.clone()
    return pair


def shared(pair):
    assert pair[0].share_memory().weights_host.is_shared()
    return pair


@pytest.mark.parametrize("change", [copy.deepcopy, pickled, through_meta, given_new_memory, shared])
def test_views_stay_on_the_tables(change):
    tables, batch = new_tables(), new_batch()
    tables(*batch)
    tables, views = change((tables, tables.split_embedding_weights()))
    model = new_tables()
    for targets, sources in zip(views, model.split_embedding_weights(), strict=True):
        for target, source in zip(targets, sources, strict=True):
            if target is not None:
                target.copy_(source)
    assert torch.equal(tables(*batch), model(*batch))
    assert tables.state_dict()["rows_per_table"].tolist() == [ROWS] * len(TYPES)


def test_tables_are_freed_with_their_module():
    gc.collect()
    before = len(_inference_lookup._PREPARED)
    tables, holder = new_tables(), nn.Module()
    holder.register_buffer("weight", tables.split_embedding_weights()[0][0])
    tables(*new_batch())
    memory = weakref.ref(tables.weights_host.untyped_storage())
    del tables, holder
    assert memory() is None
    assert len(_inference_lookup._PREPARED) == before


def test_a_scripted_module_leaves_the_meta_device():
    model, batch = new_tables(row_alignment=1), new_batch()
    tables = reloaded(torch.jit.script(new_tables((EmbeddingLocation.DEVICE,), device="meta")))
    tables.reset_weights_placements_and_offsets(torch.device("cpu"), int(HOST))
    tables.recompute_module_buffers()
    tables.initialize_weights()
    for table, (rows, _) in enumerate(model.split_embedding_weights(False)):
        tables.embedding_inplace_update([table], [list(range(ROWS))], [rows])
    assert torch.equal(tables(*batch), model(*batch))
    with pytest.raises(RuntimeError, match="use to"):
        model.reset_weights_placements_and_offsets(torch.device("cpu"), int(HOST))


def test_weights_must_exist_and_fit():
    tables, batch = new_tables(weight_lists=None), new_batch()
    for use in lambda: tables(*batch), tables.split_embedding_weights:
        with pytest.raises(RuntimeError, match="initialize_weights"):
            use()
    tables.fill_random_weights()
    before = tables.weights_host.clone()
    assert all(values.count_nonzero() > ROWS for values, _ in tables.split_embedding_weights())
    weights = random_weights()
    weights[-1] = weights[-1][0][:1], None  # copy_() would repeat this row
    with pytest.raises(ValueError, match="values of 'FP32'"):
        tables.assign_embedding_weights(weights)
    assert torch.equal(tables.weights_host, before)
    assert tables(*batch).shape == (BATCH, DIM * len(TYPES))


def test_the_state_of_another_type_is_refused():
    of_bytes, of_nibbles = (Tables([("t", 9, 8, kind, HOST)]) for kind in (SparseType.INT8, SparseType.INT4))
    with pytest.raises(RuntimeError, match="weights_tys was saved as"):
        of_bytes.load_state_dict(of_nibbles.state_dict())


@pytest.mark.parametrize(
    "option",
    [
        {"output_dtype": SparseType.INT8},
        {"record_cache_metrics": RecordCacheMetrics(False, True)},
        {"gather_uvm_cache_stats": True},
        {"fp8_exponent_bits": 5},
        {"fp8_exponent_bias": 15},
        {"scale_bias_size_in_bytes": 8},
        {"reverse_qparam": True},
        {"row_alignment": 5},
    ],
    ids=lambda option: next(iter(option)),
)
def test_what_kern_lacks_is_refused_by_name(option):
    with pytest.raises(NotImplementedError, match=next(iter(option))):
        new_tables(**option)


@pytest.mark.parametrize(
    ("spec", "options", "error", "message"),
    [
        (("t", 9, 8, SparseType.MX4, HOST), {}, NotImplementedError, "MX4"),
        (("t", 9, 8, SparseType.INT8, EmbeddingLocation.MTIA), {}, NotImplementedError, "MTIA"),
        (("t", 9, 8, SparseType.INT8, EmbeddingLocation.DEVICE), {"device": "cpu"}, ValueError, "HOST"),
        (("t", 9, 6, SparseType.INT2, HOST), {}, ValueError, "whole bytes"),
        (("t", 9, 8, SparseType.INT8, HOST), {"feature_table_map": [1]}, ValueError, "feature_table_map"),
        ((9, 8, SparseType.INT8, HOST), {}, TypeError, "name, rows"),
    ],
)
def test_wrong_tables_are_refused(spec, options, error, message):
    with pytest.raises(error, match=message):
        Tables([spec], **options)
