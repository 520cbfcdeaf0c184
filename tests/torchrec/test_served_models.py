"""What TorchRec's quantized models do on kern beyond what they do on FBGEMM."""

import copy
import pickle
import subprocess
import sys
import warnings

import pytest
import torch
from served_models import (
    BATCH,
    ROWS,
    Holder,
    bag_collection,
    batch,
    dlrm,
    plain,
    quantized,
    sequence_collection,
    shard,
    sharded,
    sharding_on_the_cpu,
)
from torchrec import KeyedJaggedTensor
from torchrec.distributed.quant_embedding import QuantEmbeddingCollectionSharder
from torchrec.distributed.quant_embeddingbag import QuantEmbeddingBagCollectionSharder
from torchrec.distributed.sharding_plan import column_wise, row_wise, table_wise
from torchrec.fx import symbolic_trace
from torchrec.inference.modules import DEFAULT_FUSED_PARAMS, shard_quant_model

from kern.torch import QuantizedLinear, convert

LEAVES = ["IntNBitTableBatchedEmbeddingBagsCodegen"]


def served(**options):
    return quantized(Holder(bag_collection(**options)), split=True)


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model.bfloat16(),
        lambda model: model.to("meta").to_empty(device="cpu"),
        lambda model: served(tables="ade", device="meta").to_empty(device="cpu"),
    ],
    ids=["deepcopy", "pickle", "bfloat16", "through_meta", "from_meta"],
)
def test_a_load_reaches_the_tables_after(change):
    model, other, features = change(served(tables="ade")), served(tables="ade"), batch("ade")
    model.load_state_dict(other.state_dict())
    assert torch.equal(model(features).values(), other(features).values())


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_an_assigning_load_reaches_the_tables(device):
    model, other, features = served(device=torch.device(device)), served(), batch()
    model.load_state_dict(other.state_dict(), assign=True)
    assert torch.equal(model(features).values(), other(features).values())
    with pytest.raises(ValueError, match="view of a quantized table"):
        model.sparse.embedding_bags["a"].weight = torch.zeros(ROWS, 4, dtype=torch.uint8)


@sharding_on_the_cpu()
def test_a_load_reaches_shards_that_have_moved():
    whole, other, features = served(tables="a"), served(tables="a"), batch("a")
    sharder = QuantEmbeddingBagCollectionSharder(dict(DEFAULT_FUSED_PARAMS))
    model, source = (sharded(each, "sparse", sharder, {"a": row_wise()}) for each in (whole, other))
    model.to("meta").to_empty(device="cpu").load_state_dict(source.state_dict())
    torch.testing.assert_close(model(features).values(), other(features).values())


@pytest.mark.parametrize(
    ("cut", "split"),
    [(table_wise(1), False), (row_wise(), False), (column_wise([1, 0]), True)],
    ids=["table", "row", "column"],
)
@sharding_on_the_cpu()
def test_shards_of_bags_need_no_load(cut, split):
    whole, features = quantized(Holder(bag_collection("abc", means="")), split), batch("abc")
    wanted = plain(whole(features))
    sharder = QuantEmbeddingBagCollectionSharder(dict(DEFAULT_FUSED_PARAMS))
    model = shard(whole, "sparse", sharder, dict.fromkeys("abc", cut))
    torch.testing.assert_close(plain(model(features)), wanted)


@sharding_on_the_cpu()
def test_shards_with_more_columns_than_their_table_are_refused():
    whole = quantized(Holder(bag_collection("a")))
    sharder = QuantEmbeddingBagCollectionSharder(dict(DEFAULT_FUSED_PARAMS))
    with pytest.raises(ValueError, match=r"32 columns of the table 'a'.*split_scale_bias_for_types"):
        shard(whole, "sparse", sharder, {"a": column_wise([0, 1])})


@sharding_on_the_cpu()
def test_shards_of_sequences_need_no_load():
    whole, features = quantized(Holder(sequence_collection("a"))), batch("a")
    wanted = plain(whole(features))
    sharder = QuantEmbeddingCollectionSharder(dict(DEFAULT_FUSED_PARAMS))
    model = shard(whole, "sparse", sharder, {"a": row_wise()})
    torch.testing.assert_close(plain(model(features)), wanted)


@pytest.mark.parametrize(("source", "target"), [("meta", "cpu"), ("cpu", "meta")])
@sharding_on_the_cpu()
def test_sharding_copies_no_rows_from_or_to_the_meta_device(source, target):
    whole = served(tables="a", device=torch.device(source))
    model, _ = shard_quant_model(whole, compute_device="cpu", sharding_device=target)
    rows = model.state_dict()["sparse.embedding_bags.a.weight"]
    assert rows.is_meta if target == "meta" else not rows.any()


@pytest.mark.skipif(torch.cuda.is_available(), reason="TorchRec would put the shards on the GPU")
def test_shards_that_torchrec_puts_on_a_missing_gpu_name_the_setting():
    with pytest.raises(RuntimeError, match=r"set_propogate_device\(True\)"):
        shard_quant_model(served(tables="a"), compute_device="cpu", sharding_device="cpu")


@sharding_on_the_cpu()
def test_a_mean_is_not_served_from_row_wise_shards():
    sharder = QuantEmbeddingBagCollectionSharder(dict(DEFAULT_FUSED_PARAMS))
    with pytest.raises(NotImplementedError, match="'b' has mean pooling"):
        sharded(served(tables="ab"), "sparse", sharder, {"a": row_wise(), "b": row_wise()})


@pytest.fixture
def converted():
    model = quantized(dlrm())
    with warnings.catch_warnings(action="error"):
        return convert(model)


@torch.no_grad()
def test_convert_takes_the_dense_layers_and_leaves_the_tables():
    model, inputs, reports = quantized(dlrm()), (torch.rand(BATCH, 3), batch()), []
    result = convert(model, report=reports.append)
    assert str(reports[0]) == "converted 4 layers, and left none in float"
    assert sum(isinstance(layer, QuantizedLinear) for layer in result.modules()) == 4
    assert torch.equal(result.sparse_arch(inputs[1]), model.sparse_arch(inputs[1]))
    torch.testing.assert_close(result(*inputs), model(*inputs), atol=0.01, rtol=0)
    other = quantized(dlrm())
    result.load_state_dict(convert(other).state_dict())
    assert torch.equal(result.sparse_arch(inputs[1]), other.sparse_arch(inputs[1]))
    assert not torch.equal(model.sparse_arch(inputs[1]), other.sparse_arch(inputs[1]))


@torch.no_grad()
def test_convert_before_quantize_inference_model():
    model, inputs = dlrm(), (torch.rand(BATCH, 3), batch())
    dense_first = quantized(convert(model, where=lambda name, layer: isinstance(layer, torch.nn.Linear)))
    assert torch.equal(dense_first(*inputs), convert(quantized(model))(*inputs))


@torch.no_grad()
def test_a_compiled_model_counts_bad_ids(converted):
    dense, features = torch.rand(BATCH, 3), batch(ids=ROWS + 10)
    bad = int((features.values() >= ROWS).sum())
    with pytest.warns(RuntimeWarning, match="ids so far"):
        wanted = converted(dense, features)
    result = torch.compile(converted, backend="aot_eager", fullgraph=True)(dense, features)
    torch.testing.assert_close(result, wanted)
    counters = [count for name, count in converted.named_buffers() if name.endswith("bounds_check_warning")]
    assert sum(counters).item() == 2 * bad > 0


def test_the_warning_of_bad_ids_names_a_setting_that_finds_the_first(monkeypatch):
    features = KeyedJaggedTensor(["b1"], torch.tensor([1, 777]), lengths=torch.tensor([2]))
    with pytest.warns(RuntimeWarning, match="FBGEMM_TBE_BOUNDS_CHECK_MODE=0"):
        served(tables="b")(features)
    monkeypatch.setenv("FBGEMM_TBE_BOUNDS_CHECK_MODE", "0")
    with pytest.raises(IndexError, match="777"):
        served(tables="b")(features)


class FromTensors(torch.nn.Module):
    """Takes plain tensors, so that the process that loads it needs no TorchRec."""

    def __init__(self, model, keys):
        super().__init__()
        self.model, self.keys = model, keys

    def forward(self, dense: torch.Tensor, values: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.model(dense, KeyedJaggedTensor(self.keys, values, lengths=lengths))


LOADER = """
import sys, torch, kern.fbgemm
kern.fbgemm.install()
inputs, wanted = torch.load(sys.argv[2])
assert torch.equal(torch.jit.load(sys.argv[1])(*inputs), wanted)
"""


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:.*ids so far")
def test_a_scripted_model_runs_in_a_new_process(converted, tmp_path):
    dense, features = torch.rand(BATCH, 3), batch(ids=ROWS + 10)
    wanted, inputs = converted(dense, features), (dense, features.values(), features.lengths())
    assert torch.equal(symbolic_trace(converted)(dense, features), wanted)
    scripted = torch.jit.script(FromTensors(symbolic_trace(converted, leaf_modules=LEAVES), features.keys()))
    scripted.save(tmp_path / "model.pt")
    torch.save((inputs, wanted), tmp_path / "batch.pt")
    command = [sys.executable, "-c", LOADER, tmp_path / "model.pt", tmp_path / "batch.pt"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "ids so far were outside their tables" in done.stderr
