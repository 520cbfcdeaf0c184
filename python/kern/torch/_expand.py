"""Reads the stored form of weights with PyTorch's operations, for devices that kern's layers do not run on.

docs/linear.md gives the bytes. Nothing here reads a value on the host, so nothing waits for the device.
"""

from __future__ import annotations

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kern._matrix import PackedWeights
from kern.torch._weight_form import WeightForm

_LINE = 64  # the header's bytes; each array is padded to a multiple of them
_STRIP_OUTPUTS = 16
_CODE_K_GROUP = 4
_FORM_FIELD, _NARROW_FORM = 20, 3  # in the header


def expand(packed: Tensor, outputs: int, inputs: int, form: WeightForm) -> Tensor:
    """The weights as float32, with the bits that kern_weights_unpack() gives."""
    if packed.storage_offset() % 4 or packed.data_ptr() % 4:  # a view of a wider type must be aligned
        packed = packed.clone()
    body = packed[_LINE:]
    if form.group_size is not None:
        return _expand_groups(body, outputs, inputs, form.bits, form.group_size)
    if form.dtype != torch.int8:
        values = _from_strips(body.view(form.dtype), outputs, inputs, _STRIP_OUTPUTS, 1)
        return values.float().contiguous()
    return _expand_codes(body, outputs, inputs)


def _expand_codes(body: Tensor, outputs: int, inputs: int) -> Tensor:
    array_bytes = _divide_up(4 * outputs, _LINE) * _LINE
    scale, zero_point, _, strips = body.tensor_split([array_bytes * i for i in (1, 2, 3)])
    strip_outputs = 1 if outputs < _STRIP_OUTPUTS and _is_narrow(outputs, inputs) else _STRIP_OUTPUTS
    codes = _from_strips(strips.view(torch.int8), outputs, inputs, strip_outputs, _CODE_K_GROUP)
    values = codes.float().sub_(zero_point.view(torch.int32)[:outputs, None])
    return values.mul_(scale.view(torch.float32)[:outputs, None]).contiguous()


def _expand_groups(body: Tensor, outputs: int, inputs: int, bits: int, group_size: int) -> Tensor:
    """Reads groups as kern quantizes them, with a float16 scale and a byte for the zero point."""
    strips, groups = _divide_up(outputs, _STRIP_OUTPUTS), _divide_up(inputs, group_size)
    sizes = [2 * _STRIP_OUTPUTS, _STRIP_OUTPUTS, group_size * _STRIP_OUTPUTS * bits // 8]
    factors, rest = body.view(strips, -1).tensor_split([4 * _STRIP_OUTPUTS], dim=1)
    whole = functional.pad(rest, (0, groups * sum(sizes) - rest.shape[1]))  # the last group may be short
    scale, zero_point, codes = whole.reshape(strips, groups, -1).split_with_sizes(sizes, dim=2)
    scale = scale.contiguous().view(torch.float16) * factors.contiguous().view(torch.float32)[:, None]
    zero_point = zero_point.float() / (16 if bits == 4 else 1)
    codes = codes.reshape(strips, groups, -1, _STRIP_OUTPUTS, _CODE_K_GROUP)
    if bits == 4:
        codes = torch.cat([codes & 15, codes >> 4], dim=4)
    values = (codes - zero_point[:, :, None, :, None]) * scale[:, :, None, :, None]
    return values.permute(0, 3, 1, 2, 4).reshape(strips * _STRIP_OUTPUTS, -1)[:outputs, :inputs].contiguous()


@functools.cache
def _is_narrow(outputs: int, inputs: int) -> bool:
    """Whether a strip of codes has one output. That depends only on the shape, so any weights can tell."""
    return bool(PackedWeights(np.zeros((outputs, inputs), np.int8)).data[_FORM_FIELD] == _NARROW_FORM)


def _from_strips(elements: Tensor, outputs: int, inputs: int, strip_outputs: int, k_group: int) -> Tensor:
    """Turns [strip][k-group][output][input], with padding after each strip, into [output][input]."""
    strips, k_groups = _divide_up(outputs, strip_outputs), _divide_up(inputs, k_group)
    used = elements.view(strips, -1)[:, : k_groups * strip_outputs * k_group]
    by_output = used.view(strips, k_groups, strip_outputs, k_group).transpose(1, 2)
    return by_output.reshape(strips * strip_outputs, -1)[:outputs, :inputs]


def _divide_up(count: int, size: int) -> int:
    return -(-count // size)
