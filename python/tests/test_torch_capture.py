"""However a module is captured, the one graph is right for inputs of other sizes."""

import copy
import io
import warnings

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import kern
from kern.torch import EmbeddingBags, Observer, QuantizedEmbeddingBags, QuantizedLinear, convert

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.* is (deprecated|not supported)")
ROWS = 9


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


def traced(module, example):
    with warnings.catch_warnings():
        warnings.simplefilter("error", torch.jit.TracerWarning)
        return torch.jit.trace(module, example)


def traced_and_saved(module, example):
    file = io.BytesIO()
    torch.jit.save(traced(module, example), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def exported(strict):
    def capture(module, example):
        # The third dimension is a layer's width.
        free = [range(min(x.ndim, 2)) for x in example]
        shapes = tuple(dict.fromkeys(dimensions, torch.export.Dim.DYNAMIC) for dimensions in free)
        return torch.export.export(module, example, dynamic_shapes=shapes, strict=strict).module()

    return capture


def compiled(module, example):
    def without_compiling(*args):
        with torch.compiler.set_stance("fail_on_recompile"):
            return run(*args)

    torch.compiler.reset()
    run = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    run(*example)
    return without_compiling


CAPTURES = {
    "trace": traced,
    "trace and save": traced_and_saved,
    "export": exported(strict=False),
    "strict export": exported(strict=True),
    "compile": compiled,
    "make_fx": lambda module, example: make_fx(module)(*example),
}


def jagged(bags, count, *, has_end, has_weights=False):
    starts = torch.arange(bags) * (count // bags)
    offsets = torch.cat([starts, torch.tensor([count])]) if has_end else starts
    return torch.randint(ROWS, (count,)), offsets, *([torch.rand(count)] if has_weights else [])


def two_features(bags, count):
    return jagged(2 * bags, 2 * count, has_end=True, has_weights=True)


def matrix(rows, columns):
    return (torch.randint(ROWS, (rows, columns)),)


def floats(rows, columns):
    return (torch.randn(rows, columns, 8),)


def converted_bag(has_weights=False, **options):
    has_end = options.get("include_last_offset", False)
    return (
        lambda: convert(nn.EmbeddingBag(ROWS, 6, **options)),
        lambda *sizes: jagged(*sizes, has_end=has_end, has_weights=has_weights),
    )


def tables(**options):
    return EmbeddingBags([(ROWS, 4), (ROWS, 6)], **options).eval().requires_grad_(False)


# Each makes a module, and its inputs from two sizes.
MODULES = {
    "bag": converted_bag(),
    "weighted bag": converted_bag(mode="sum", has_weights=True),
    "bag with an end": converted_bag(include_last_offset=True),
    "padded bag": converted_bag(padding_idx=1),
    "bags of a matrix": (converted_bag(padding_idx=1)[0], matrix),
    "embedding": (lambda: convert(nn.Embedding(ROWS, 6)), matrix),
    "linear": (lambda: QuantizedLinear.from_float(nn.Linear(8, 6)), floats),
    "quantized tables": (lambda: QuantizedEmbeddingBags.from_float(tables()), two_features),
    "unpooled tables": (lambda: QuantizedEmbeddingBags.from_float(tables(pooling="none")), two_features),
    "fused tables": (lambda: tables(optimizer=kern.Optimizer()), two_features),
}


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("name", MODULES)
def test_one_graph_serves_other_sizes(name, capture):
    new_module, new_inputs = MODULES[name]
    module = new_module()
    graph = CAPTURES[capture](module, new_inputs(5, 11))
    for sizes in (5, 17), (7, 23), (2, 3):
        inputs = new_inputs(*sizes)
        assert torch.equal(graph(*inputs), module(*inputs))


def test_a_traced_bag_keeps_all_of_its_last_bag():
    layer = nn.EmbeddingBag.from_pretrained(torch.arange(12.0).view(3, 4), mode="sum")
    graph = traced(convert(layer), (torch.tensor([0, 1, 2]), torch.tensor([0, 2])))
    result = graph(torch.tensor([0, 1, 2, 2, 2]), torch.tensor([0, 2]))
    assert_close(result, torch.tensor([[4.0, 6, 8, 10], [24, 27, 30, 33]]))


def test_a_traced_embedding_takes_other_dimensions():
    module, indices = convert(nn.Embedding(ROWS, 6)), torch.randint(ROWS, (2, 3, 4))
    assert torch.equal(traced(module, matrix(2, 3))(indices), module(indices))


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_graph_still_refuses_a_negative_index(capture):
    graph = CAPTURES[capture](convert(nn.EmbeddingBag(ROWS, 6)), jagged(5, 11, has_end=False))
    with pytest.raises(RuntimeError, match="index -1"):
        graph(torch.tensor([0, -1, 2]), torch.tensor([0, 2]))


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_captured_observer_sees_batches_of_other_sizes(capture):
    observer = Observer(channel_axis=2)
    eager = copy.deepcopy(observer)
    graph = CAPTURES[capture](observer, (torch.zeros(5, 11, 8),))
    for sizes in (7, 23), (2, 3):
        (x,) = floats(*sizes)
        assert torch.equal(graph(x), eager(x))
    assert_close(observer.calculate_qparams(), eager.calculate_qparams(), rtol=0, atol=0)


def test_a_function_is_not_traced_as_a_constant():
    with pytest.raises(RuntimeError, match=r"torch\.jit\.trace cannot record"):
        torch.jit.trace(lambda x: kern.quantize(x, 0.5, 0) + 1, torch.ones(3))


def test_opcheck_of_the_converted_tables():
    table = kern.pack_rows(torch.randn(ROWS, 6)), "q8", 6
    indices, offsets, weights = jagged(5, 11, has_end=False, has_weights=True)
    for op, args in [
        (torch.ops.kern.embedding, matrix(2, 3)),
        (torch.ops.kern.embedding_bag, (indices, offsets, weights, "sum", False, None)),
        (torch.ops.kern.embedding_bag, (*jagged(5, 11, has_end=True), None, "mean", True, 1)),
        (torch.ops.kern.embedding_bag, (*matrix(2, 3), None, None, "mean", True, None)),
    ]:
        torch.library.opcheck(op.default, (*table, *args))
