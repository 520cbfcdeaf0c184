"""Checks kern against PyTorch 2.13 on the weights of a real model.

Usage: compare_with_pytorch.py BUILD MODEL.safetensors
"""

import ctypes
import subprocess
import sys
import tempfile
import warnings

import torch
from safetensors.torch import load_file
from torch.ao.quantization import MinMaxObserver, PerChannelMinMaxObserver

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


def address(tensor):
    return ctypes.c_void_p(tensor.data_ptr())


def choose(kern, x, code_type, **options):
    low, high, params = ctypes.c_float(), ctypes.c_float(), QParams()
    count = ctypes.c_int64(x.numel())
    assert kern.kern_min_max(None, F32, address(x), count, ctypes.byref(low), ctypes.byref(high)) == 0
    chosen_by = ChooseOptions(size=ctypes.sizeof(ChooseOptions), **options)
    assert kern.kern_choose_qparams(low, high, code_type, ctypes.byref(chosen_by), ctypes.byref(params)) == 0
    return params


def check_choices(kern, name, x):
    for dtype, code_type, reduced_codes in ((torch.quint8, U8, (0, 127)), (torch.qint8, I8, (-64, 63))):
        for scheme, qscheme in enumerate((torch.per_tensor_affine, torch.per_tensor_symmetric)):
            for reduced in (False, True):
                if reduced and scheme and code_type == U8:
                    continue  # PyTorch refuses this one
                observer = MinMaxObserver(dtype=dtype, qscheme=qscheme, reduce_range=reduced)
                observer(x)
                expected = tuple(value.item() for value in observer.calculate_qparams())
                qmin, qmax = reduced_codes if reduced else (0, 0)
                params = choose(kern, x, code_type, method=OBSERVER, scheme=scheme, qmin=qmin, qmax=qmax)
                assert (params.scale, params.zero_point) == expected, name


def check_per_tensor(kern, name, x):
    count = ctypes.c_int64(x.numel())
    expected = torch.quantize_per_tensor_dynamic(x, torch.quint8, reduce_range=False)
    params = choose(kern, x, U8, method=FBGEMM, rounding=FMA_THEN_ROUND)
    codes = torch.empty_like(x, dtype=torch.uint8)
    assert kern.kern_quantize(None, F32, address(x), U8, address(codes), count, ctypes.byref(params)) == 0
    assert torch.equal(codes, expected.int_repr()), name

    params = QParams(params.scale / 2, params.zero_point)  # so that some values saturate
    leaf, upstream = x.clone().requires_grad_(), torch.randn_like(x)
    expected = torch.fake_quantize_per_tensor_affine(leaf, params.scale, params.zero_point, 0, 255)
    expected.backward(upstream)
    faked, gradient, tail = torch.empty_like(x), torch.empty_like(x), (count, U8, ctypes.byref(params))
    assert kern.kern_fake_quantize(None, F32, address(x), address(faked), *tail) == 0
    assert (
        kern.kern_fake_quantize_backward(None, F32, address(x), address(upstream), address(gradient), *tail)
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


def main(build, model):
    warnings.simplefilter("ignore")  # PyTorch is retiring these functions
    torch.manual_seed(0)
    kern = ctypes.CDLL(f"{build}/libkern.so")
    with tempfile.NamedTemporaryFile() as output:
        subprocess.run([f"{build}/examples/quantize_model", model, output.name], check=True)
        quantized = load_file(output.name)
    codes = 0
    for name, tensor in load_file(model).items():
        if tensor.dim() == 2 and tensor.dtype in (torch.float32, torch.float16, torch.bfloat16):
            x = tensor.float()
            check_matrix(name, x, quantized)
            check_choices(kern, name, x)
            check_per_tensor(kern, name, x)
            codes += x.numel()
        else:
            assert torch.equal(quantized[name], tensor), name
    assert codes > 0, "the model has no float matrix"
    print(f"All {codes:,} codes, and their scales, equal those of PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
