"""Converts a DistilBERT classifier to 8 bits, and compares its predictions, size and speed with the float
model's and with PyTorch's dynamic quantization. It needs `pip install transformers`."""

import argparse
import io
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import kern.torch

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = Path(__file__).with_name("sentences.txt")
WORD_TABLE = "distilbert.embeddings.word_embeddings"

Batch = Mapping[str, Tensor]


def linear_layers(model: nn.Module) -> list[str]:
    return [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]


def convert_with_kern(model: nn.Module) -> nn.Module:
    """The table of positions is small, and stays as it is."""
    return kern.torch.convert(
        model, where=lambda name, layer: isinstance(layer, nn.Linear) or name == WORD_TABLE
    )


def convert_with_pytorch(model: nn.Module) -> nn.Module:
    """With a scale for each output, as kern has."""
    ao: Any = torch.ao.quantization
    layers = {nn.Linear: ao.per_channel_dynamic_qconfig, WORD_TABLE: ao.float_qparams_weight_only_qconfig}
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated it
        converted: nn.Module = ao.quantize_dynamic(model, layers)
    return converted


def load(name: str) -> tuple[Any, nn.Module]:
    """The tokenizer and the float model, from the Hugging Face hub or a folder."""
    model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32)
    if model.config.model_type != "distilbert":
        raise ValueError(f"{name} is a {model.config.model_type} model, not DistilBERT")
    tokenizer = AutoTokenizer.from_pretrained(name, model_max_length=model.config.max_position_embeddings)
    return tokenizer, model


def read_sentences(path: Path) -> list[str]:
    """Shortest first, so that batches need little padding."""
    lines = map(str.strip, path.read_text(encoding="utf-8").splitlines())
    sentences = sorted((line for line in lines if line and not line.startswith("# ")), key=len)
    if not sentences:
        raise ValueError(f"{path} has no sentences")
    return sentences


def tokenize(tokenizer: Any, sentences: list[str], batch_size: int) -> list[Batch]:
    options = {"padding": True, "truncation": True, "return_token_type_ids": False, "return_tensors": "pt"}
    return [tokenizer(sentences[i : i + batch_size], **options) for i in range(0, len(sentences), batch_size)]


class Stopwatch:
    """Adds up the time spent in some modules."""

    def __init__(self, model: nn.Module, names: Sequence[str]) -> None:
        self.seconds = 0.0
        for module in map(model.get_submodule, names):
            module.register_forward_pre_hook(self.start)
            module.register_forward_hook(self.stop)

    def start(self, *_: object) -> None:
        self.seconds -= time.perf_counter()

    def stop(self, *_: object) -> None:
        self.seconds += time.perf_counter()


@torch.inference_mode()
def predict(models: Mapping[str, nn.Module], batches: Sequence[Batch]) -> dict[str, Tensor]:
    """Each model's probabilities. They take turns, so that a busy moment slows them all alike."""
    rounds = [{name: model(**batch).logits for name, model in models.items()} for batch in batches]
    return {name: torch.cat([logits[name] for logits in rounds]).softmax(1) for name in models}


def saved_bytes(model: nn.Module) -> int:
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    return file.tell()


def print_row(title: str, cells: Iterable[str]) -> None:
    print(f"{title:<34}", *(f"{cell:>18}" for cell in cells))


def report(models: Mapping[str, nn.Module], sentences: Sequence[str], batches: Sequence[Batch]) -> None:
    predict(models, batches[:1])  # a first call sets things up
    parts = {"Linear layers": linear_layers(models["float"]), "Word table": [WORD_TABLE], "Whole model": [""]}
    watches = {part: [Stopwatch(model, names) for model in models.values()] for part, names in parts.items()}
    probabilities = predict(models, batches)
    exact = probabilities["float"]
    agrees = {name: p.argmax(1) == exact.argmax(1) for name, p in probabilities.items()}
    changes = [(p - exact).abs().amax(1) for p in probabilities.values()]

    print_row("", models)
    print_row("Same prediction as float", (f"{a.sum()} ({a.double().mean():.1%})" for a in agrees.values()))
    print_row("Change of probability, mean", (f"{change.mean():.4f}" for change in changes))
    print_row("Change of probability, largest", (f"{change.max():.4f}" for change in changes))
    print_row("Saved size", (f"{saved_bytes(model) / 1e6:.1f} MB" for model in models.values()))
    for part, row in watches.items():
        print_row(f"{part}, a sentence", (f"{1e3 * w.seconds / len(sentences):.3f} ms" for w in row))
    for part, row in watches.items():
        print_row(f"{part}: kern's speed", (f"{w.seconds / row[-1].seconds:.2f}x" for w in row[:-1]))
    for sentence, same, p in zip(sentences, agrees["kern"], exact, strict=True):
        if not same:
            print(f"kern differs where float is {p.max():.0%} sure: {sentence}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default=MODEL, help="a name on the Hugging Face hub, or a folder")
    add("--sentences", type=Path, default=SENTENCES, metavar="FILE", help="one a line; '# ' starts a comment")
    add("--batch-size", type=int, default=8, metavar="N", help="default 8")
    add("--threads", type=int, default=1, metavar="N", help="default 1")
    options = parser.parse_args(arguments)
    if min(options.batch_size, options.threads) < 1:
        parser.error("--batch-size and --threads must be at least 1")
    try:
        sentences = read_sentences(options.sentences)
        tokenizer, model = load(options.model)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    torch.set_num_threads(options.threads)
    batches = tokenize(tokenizer, sentences, options.batch_size)
    tokens = sum(batch["input_ids"].numel() for batch in batches)
    print(f"{len(sentences)} sentences in {len(batches)} batches, and {tokens} tokens with their padding")
    print(f"Threads: {options.threads}. PyTorch's engine: {torch.backends.quantized.engine}.\n")
    models = {"float": model, "PyTorch": convert_with_pytorch(model), "kern": convert_with_kern(model)}
    report(models, sentences, batches)


if __name__ == "__main__":
    main()
