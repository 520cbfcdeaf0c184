"""Checks kern against PyTorch 2.13 on the weights of a real model.

`make compare MODEL=model.safetensors` runs this script.
"""

import ctypes
import subprocess
import sys
import tempfile
import warnings

import torch
from binding import BUILD, LIBRARY
from safetensors import safe_open
from safetensors.torch import load_file
from torch.ao.quantization import (
    HistogramObserver,
    MinMaxObserver,
    MovingAverageMinMaxObserver,
    MovingAveragePerChannelMinMaxObserver,
    PerChannelMinMaxObserver,
)

F32, I8, U8 = 1, 4, 5
FBGEMM, OBSERVER = 1, 2
FMA_THEN_ROUND = 1


class QParams(ctypes.Structure):
    _fields_ = [("scale", ctypes.c_float)] + [
        (name, ctypes.c_int32) for name in ("zero_point", "qmin", "qmax", "rounding")
    ]


class ChooseOptions(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t)] + [
        (name, ctypes.c_int32) for name in ("method", "scheme", "scale_form", "qmin", "qmax", "rounding")
    ]


class ObserverOptions(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("kind", ctypes.c_int32),
        ("bins", ctypes.c_int32),
        ("channels", ctypes.c_int64),
        ("averaging_constant", ctypes.c_float),
        ("reserved", ctypes.c_int32),
    )


def address(tensor):
    return ctypes.c_void_p(tensor.data_ptr())


def choose(x, code_type, **options):
    low, high, params = ctypes.c_float(), ctypes.c_float(), QParams()
    count = ctypes.c_int64(x.numel())
    assert LIBRARY.kern_min_max(None, F32, address(x), count, ctypes.byref(low), ctypes.byref(high)) == 0
    chosen_by = ChooseOptions(size=ctypes.sizeof(ChooseOptions), **options)
    assert (
        LIBRARY.kern_choose_qparams(low, high, code_type, ctypes.byref(chosen_by), ctypes.byref(params)) == 0
    )
    return params


def check_choices(name, x):
    for dtype, code_type, reduced_codes in ((torch.quint8, U8, (0, 127)), (torch.qint8, I8, (-64, 63))):
        for scheme, qscheme in enumerate((torch.per_tensor_affine, torch.per_tensor_symmetric)):
            for reduced in (False, True):
                if reduced and scheme and code_type == U8:
                    continue  # PyTorch refuses a reduced symmetric quint8
                observer = MinMaxObserver(dtype=dtype, qscheme=qscheme, reduce_range=reduced)
                observer(x)
                expected = tuple(value.item() for value in observer.calculate_qparams())
                qmin, qmax = reduced_codes if reduced else (0, 0)
                params = choose(x, code_type, method=OBSERVER, scheme=scheme, qmin=qmin, qmax=qmax)
                assert (params.scale, params.zero_point) == expected, name


def check_per_tensor(name, x):
    count = ctypes.c_int64(x.numel())
    expected = torch.quantize_per_tensor_dynamic(x, torch.quint8, reduce_range=False)
    params = choose(x, U8, method=FBGEMM, rounding=FMA_THEN_ROUND)
    codes = torch.empty_like(x, dtype=torch.uint8)
    assert LIBRARY.kern_quantize(None, F32, address(x), U8, address(codes), count, ctypes.byref(params)) == 0
    assert torch.equal(codes, expected.int_repr()), name

    params = QParams(params.scale / 2, params.zero_point)  # so that some values saturate
    leaf, upstream = x.clone().requires_grad_(), torch.randn_like(x)
    expected = torch.fake_quantize_per_tensor_affine(leaf, params.scale, params.zero_point, 0, 255)
    expected.backward(upstream)
    faked, gradient, tail = torch.empty_like(x), torch.empty_like(x), (count, U8, ctypes.byref(params))
    assert LIBRARY.kern_fake_quantize(None, F32, address(x), address(faked), *tail) == 0
    assert (
        LIBRARY.kern_fake_quantize_backward(
            None, F32, address(x), address(upstream), address(gradient), *tail
        )
        == 0
    )
    assert torch.equal(faked, expected) and torch.equal(gradient, leaf.grad), name


def check_matrix(name, x, quantized):
    observer = PerChannelMinMaxObserver(dtype=torch.qint8, qscheme=torch.per_channel_symmetric)
    observer(x)
    scales, zero_points = observer.calculate_qparams()
    expected = torch.quantize_per_channel(x, scales, zero_points, 0, torch.qint8)
    assert torch.equal(quantized[name + ".scale"], scales), name
    assert torch.equal(quantized[name], expected.int_repr()), name


OBSERVERS = (  # PyTorch's class, kern's kind, and whether it is per row
    (MinMaxObserver, 0, False),
    (PerChannelMinMaxObserver, 0, True),
    (MovingAverageMinMaxObserver, 1, False),
    (MovingAveragePerChannelMinMaxObserver, 1, True),
    (HistogramObserver, 2, False),
)


def check_observers(name, x):
    """Shows the matrix to each observer in up to three batches of columns."""
    for theirs, kind, per_row in OBSERVERS:
        expected, channels = theirs(), len(x) if per_row else 1
        options = ObserverOptions(ctypes.sizeof(ObserverOptions), kind, 0, channels)
        observer = ctypes.c_void_p()
        assert LIBRARY.kern_observer_create(None, ctypes.byref(options), ctypes.byref(observer)) == 0
        for batch in map(torch.Tensor.contiguous, x.chunk(3, dim=1)):
            expected(batch)
            shape = map(ctypes.c_int64, (1, channels, batch.numel() // channels))
            assert LIBRARY.kern_observe_channels(None, observer, F32, address(batch), *shape) == 0
        scales, zero_points = torch.empty(channels), torch.empty(channels, dtype=torch.int32)
        outputs = address(scales), address(zero_points)
        assert LIBRARY.kern_observer_qparams_channels(None, observer, None, U8, None, *outputs) == 0
        LIBRARY.kern_observer_destroy(None, observer)
        for ours, wanted in zip((scales, zero_points), expected.calculate_qparams(), strict=True):
            assert ours.tolist() == wanted.flatten().tolist(), (name, theirs.__name__)


def run_example(model, *options):
    """Runs quantize_model, and returns the tensors and the metadata of its output."""
    with tempfile.NamedTemporaryFile() as output:
        command = [f"{BUILD}/examples/quantize_model", *options, model, output.name]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with safe_open(output.name, "pt") as file:
            return load_file(output.name), file.metadata()


def row_operators(bits):
    prefix = f"embedding_bag_{'byte' if bits == 8 else f'{bits}bit'}"
    return getattr(torch.ops.quantized, prefix + "_prepack"), getattr(torch.ops.quantized, prefix + "_unpack")


def check_tables(model, matrices):
    for bits in (8, 4, 2):
        pack, unpack = row_operators(bits)
        tables, metadata = run_example(model, f"--bits={bits}")
        for name, x in matrices.items():
            assert (metadata["kern.format." + name], metadata["kern.dim." + name]) == (
                f"q{bits}",
                str(x.shape[1]),
            )
            if x.shape[1] * bits % 8 == 0:  # PyTorch packs only rows that fill whole bytes
                expected = pack(x)
                assert torch.equal(tables[name], expected), (name, bits)
                assert unpack(tables[name]).shape == x.shape, (name, bits)


def report_search(model, name, x):
    for bits in (4, 2):
        pack, unpack = row_operators(bits)
        ours = run_example(model, f"--bits={bits}", "--search", "--tables", name)[0][name]
        plain, searched, optimized = (
            (unpack(rows).double() - x).square().sum(1) for rows in (pack(x), ours, pack(x, True))
        )
        assert (searched <= plain).all()
        print(
            f"{name} in {bits} bits: squared error is {searched.sum() / plain.sum():.3f} of min/max's;"
            f" with optimized_qparams it is {optimized.sum() / plain.sum():.3f},"
            f" and above min/max's in {(optimized > plain).sum()} of {len(x)} rows."
        )


def main(model):
    warnings.simplefilter("ignore")  # PyTorch is retiring these functions
    torch.manual_seed(0)
    quantized, _ = run_example(model)
    matrices = {}
    for name, tensor in load_file(model).items():
        if tensor.dim() == 2 and tensor.dtype in (torch.float32, torch.float16, torch.bfloat16):
            matrices[name] = x = tensor.float()
            check_matrix(name, x, quantized)
            check_choices(name, x)
            check_per_tensor(name, x)
            check_observers(name, x)
        else:
            assert torch.equal(quantized[name], tensor), name
    assert matrices, "the model has no float matrix"
    check_tables(model, matrices)
    print(
        f"For all {sum(x.numel() for x in matrices.values()):,} values of {len(matrices)} matrices,"
        f" the codes, packed rows and observers' choices equal those of PyTorch {torch.__version__}."
    )
    largest = max(matrices, key=lambda name: matrices[name].numel())
    report_search(model, largest, matrices[largest])


if __name__ == "__main__":
    main(*sys.argv[1:])
