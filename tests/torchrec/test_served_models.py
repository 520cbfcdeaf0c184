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
    quantized,
    sharded,
    sharding_on_the_cpu,
)
from torchrec import KeyedJaggedTensor
from torchrec.distributed.quant_embeddingbag import QuantEmbeddingBagCollectionSharder
from torchrec.distributed.sharding_plan import row_wise
from torchrec.fx import symbolic_trace
from torchrec.inference.modules import DEFAULT_FUSED_PARAMS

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
