"""Whole vision models, calibrated, beside PyTorch's static quantization for its x86 engine."""

import copy
import functools
import importlib.util
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from measure import Case, Contender, Setup, compare
from models import TINY, quiet_transformers
from torch import Tensor, nn
from torch.nn import functional

import kern.torch

RESNET = "microsoft/resnet-50"
MODELS = "resnet50", "mobilenet_v2"
BATCHES = 1, 16
SIDE = 224
TOLERANCE = 0.5  # against float. Layers with random weights magnify each other's errors.

# scikit-image's photographs. No picture serves both to calibrate and to judge.
TO_CALIBRATE = "astronaut", "coffee", "brick", "coins", "hubble_deep_field", "immunohistochemistry"
TO_JUDGE = "chelsea", "rocket", "camera", "clock", "grass", "gravel", "retina", "moon"
CROPS = 8  # of each picture
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
DEVIATION = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def noise(batch: int, name: str) -> Tensor:
    """Smooth images, which serve for timing: no kernel's speed depends on the values."""
    return functional.interpolate(torch.randn(batch, 3, 14, 14), 32 if name == TINY else SIDE, mode="bicubic")


def load(name: str) -> tuple[nn.Module, nn.Module]:
    """Transformers' model, and its layers as a Sequential, since torch.fx cannot trace the model itself."""
    transformers = quiet_transformers()
    if name == "mobilenet_v2":
        config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
        model = transformers.MobileNetV2ForImageClassification(config)
        fit_norms(model, noise(8, name))
        body = model.mobilenet_v2
        layers = body.conv_stem, *body.layer, body.conv_1x1, body.pooler, nn.Flatten(), model.classifier
        return model.eval(), nn.Sequential(*layers).eval()
    if name == TINY:
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], num_labels=10)
        model = transformers.ResNetForImageClassification(config)
    else:
        try:
            model = transformers.AutoModelForImageClassification.from_pretrained(RESNET, dtype=torch.float32)
        except OSError as error:
            raise NotImplementedError(f"{RESNET} cannot be had: {error}") from error
    body = model.resnet
    layers = *body.embedder.children(), *body.encoder.stages, body.pooler, model.classifier
    return model.eval(), nn.Sequential(*layers).eval()


@torch.no_grad()
def fit_norms(model: nn.Module, images: Tensor) -> None:
    """Keeps the activations of a model with random weights from fading to nothing."""
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1
            nn.init.ones_(norm.bias)
    model.train()(images)


@torch.no_grad()
def convert_with_pytorch(layers: nn.Module, batches: Sequence[Tensor], settings: str = "x86") -> nn.Module:
    """The x86 engine's settings give activations 7 bits. oneDNN's give 8, which is safe only with VNNI."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated it
        from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

        mapping = get_default_qconfig_mapping(settings)
        prepared = quantize_fx.prepare_fx(copy.deepcopy(layers), mapping, (batches[0],))
        for batch in batches:
            prepared(batch)
        return quantize_fx.convert_fx(prepared)


@functools.lru_cache(maxsize=1)
def converted(name: str) -> tuple[nn.Module, nn.Module, dict[str, Any]]:
    """The float model, kern's and PyTorch's. TorchScript's frozen form spares PyTorch the cost of Python."""
    if "x86" not in torch.backends.quantized.supported_engines:
        raise NotImplementedError("PyTorch has no x86 engine on this machine")
    torch.backends.quantized.engine = "x86"
    (exact, layers), batches = load(name), [noise(4, name), noise(4, name)]
    theirs = convert_with_pytorch(layers, batches)
    jit: Any = torch.jit
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        frozen = jit.freeze(jit.trace(theirs, batches[0][:1], check_trace=False).eval())
    return exact, kern.torch.convert(exact, calibration=batches), {"x86": theirs, "x86_frozen": frozen}


@torch.inference_mode()
def logits(model: Any, images: Tensor) -> Any:
    result = model(images)
    return getattr(result, "logits", result)


def contenders(name: str, batch: int) -> dict[str, Contender]:
    exact, ours, peers = converted(name)
    images = noise(batch, name).contiguous(memory_format=torch.channels_last)  # which PyTorch is fastest on
    compare("the output of float", logits(ours, images[:1]), logits(exact, images[:1]), TOLERANCE)
    models = {"kern": ours, **peers}
    return {key: Contender([partial(logits, model, images)]) for key, model in models.items()}


def cases(setup: Setup) -> Iterator[Case]:
    if setup.device.type != "cpu" or importlib.util.find_spec("torchao") is None:
        return
    for name in [TINY] if setup.smoke else MODELS:
        for batch in BATCHES:
            yield Case({"py_vision": [0]}, f"{name}/B={batch}", name, partial(contenders, name, batch))


# ---- Accuracy ----


def crops_of(name: str) -> Tensor:
    """Seeded squares of one of scikit-image's pictures, every second of them mirrored."""
    pixels = torch.tensor(getattr(importlib.import_module("skimage.data"), name)()) / 255
    picture = pixels.view(*pixels.shape[:2], -1).expand(-1, -1, 3).permute(2, 0, 1)
    generator, crops = torch.Generator().manual_seed(1), []
    for number in range(CROPS):
        share, down, across = torch.rand(3, generator=generator).tolist()
        side = int(min(picture.shape[1:]) * (0.4 + 0.6 * share))
        top, left = int((picture.shape[1] - side) * down), int((picture.shape[2] - side) * across)
        crop = picture[None, :, top : top + side, left : left + side]
        crop = functional.interpolate(crop, SIDE, mode="bilinear", antialias=True)
        crops.append(crop.flip(-1) if number % 2 else crop)
    return (torch.cat(crops) - MEAN) / DEVIATION


def print_quality() -> None:
    """How far ResNet-50's logits are from the float model's, on photographs."""
    if importlib.util.find_spec("skimage") is None:
        print("Left out resnet50: its pictures need `pip install scikit-image`")
        return
    (exact, layers), batches = load("resnet50"), [crops_of(name) for name in TO_CALIBRATE]
    models = {
        "kern": kern.torch.convert(exact, calibration=batches),
        "uncalibrated": kern.torch.convert(exact, report=lambda report: None),
        "x86": convert_with_pytorch(layers, batches),
        "x86, 8 bits": convert_with_pytorch(layers, batches, "onednn"),
    }
    judged = [crops_of(name) for name in TO_JUDGE]
    expected = torch.cat([logits(exact, images) for images in judged])
    print(f"{'resnet50':<12} {'RMS error':>10} {'divergence':>10} {'same class':>11}")
    for name, model in models.items():
        found = torch.cat([logits(model, images) for images in judged])
        error = (found - expected).square().mean().sqrt()
        divergence = functional.kl_div(found.log_softmax(1), expected.softmax(1), reduction="batchmean")
        same = f"{(found.argmax(1) == expected.argmax(1)).sum()} of {len(found)}"
        print(f"{name:<12} {error:10.3f} {divergence:10.4f} {same:>11}")
