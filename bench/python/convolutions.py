"""Convolutional models that convert() has quantized without calibration, beside float."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import vision
from measure import Case, Contender, Setup, compare
from models import TINY, quiet_transformers
from torch import Tensor, nn

from kern.torch import convert

WHISPER = "openai/whisper-tiny"
LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}


def load(name: str) -> tuple[nn.Module, Tensor]:
    """The model in float32, and one input."""
    if name != "whisper_encoder":
        return vision.load(name)[0], vision.noise(1, name)
    try:
        return quiet_transformers().AutoModel.from_pretrained(WHISPER).encoder, torch.randn(1, 80, 3000)
    except OSError as error:
        raise NotImplementedError(f"{WHISPER} cannot be had: {error}") from error


@torch.inference_mode()
def forward(model: nn.Module, x: Tensor) -> Any:
    return model(x)[0]


def contenders(name: str, layout: torch.memory_format) -> dict[str, Contender]:
    exact, x = load(name)
    exact.to(memory_format=layout)  # type: ignore[call-overload]
    ours = convert(exact, report=lambda report: None)
    compare("the output of float", forward(ours, x), forward(exact, x), vision.TOLERANCE)
    return {key: Contender([partial(forward, model, x)]) for key, model in (("kern", ours), ("float", exact))}


def cases(setup: Setup) -> Iterator[Case]:
    if setup.device.type != "cpu":
        return
    for name in [TINY] if setup.smoke else [*vision.MODELS, "whisper_encoder"]:
        for group in ["contiguous"] if name == "whisper_encoder" else LAYOUTS:
            yield Case({"py_conv": [0]}, f"{name}/{group}", group, partial(contenders, name, LAYOUTS[group]))
