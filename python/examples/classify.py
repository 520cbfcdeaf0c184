"""Classifies pictures with a calibrated 8-bit ResNet-50, beside the float model. It needs
`pip install transformers torchao pillow`."""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModelForImageClassification

import kern.torch

MODEL = "microsoft/resnet-50"
SHOWN_CLASSES = 5


def read_picture(path: Path) -> Any:
    with Image.open(path) as picture:
        return ImageOps.exif_transpose(picture).convert("RGB")


def views_of(picture: Any) -> list[Any]:
    """The picture, its mirror image and its four corners, so that a few pictures give a wider range."""
    width, height = picture.size
    left, top = width // 3, height // 3
    corners = [picture.crop((x, y, x + width - left, y + height - top)) for x in (0, left) for y in (0, top)]
    return [picture, ImageOps.mirror(picture), *corners]


def batches_of(processor: Any, pictures: Sequence[Any]) -> Iterator[Any]:
    return (processor(views_of(picture), return_tensors="pt") for picture in pictures)


def classify(model: nn.Module, inputs: Any) -> tuple[Tensor, float]:
    """The probability of each class, and the seconds that a call takes once the model is warm."""
    with torch.inference_mode():
        model(**inputs)
        start = time.perf_counter()
        logits = model(**inputs).logits
    return logits[0].softmax(0), time.perf_counter() - start


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pictures", type=Path, nargs="+", metavar="PICTURE")
    add("--model", default=MODEL, help="a name on the Hugging Face hub, or a folder")
    add("--calibration", type=Path, nargs="+", metavar="PICTURE", help="default: the pictures to classify")
    add("--save", type=Path, metavar="FILE", help="where to store the calibrated model, for torch.load()")
    options = parser.parse_args(arguments)
    try:
        pictures = [read_picture(path) for path in options.pictures]
        typical = [read_picture(path) for path in options.calibration or ()] or pictures
        processor = AutoImageProcessor.from_pretrained(options.model)
        model = AutoModelForImageClassification.from_pretrained(options.model, dtype=torch.float32)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    served = kern.torch.convert(model, calibration=batches_of(processor, typical), report=print)
    if options.save:
        torch.save(served, options.save)

    for path, picture in zip(options.pictures, pictures, strict=True):
        inputs = processor(picture, return_tensors="pt")
        (ours, our_seconds), (exact, exact_seconds) = classify(served, inputs), classify(model, inputs)
        print(f"\n{path}\n{'8 bits':>9} {'float':>9}")
        for index in ours.argsort(descending=True)[:SHOWN_CLASSES].tolist():
            print(f"{ours[index]:9.1%} {exact[index]:9.1%}  {model.config.id2label[index]}")
        print(f"{1e3 * our_seconds:6.1f} ms {1e3 * exact_seconds:6.1f} ms")


if __name__ == "__main__":
    main()
