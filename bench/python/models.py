"""Whole models of Hugging Face's, converted by default, beside PyTorch's dynamic quantization."""

import copy
import inspect
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from measure import Call, Case, Contender, Setup, compare
from torch import Tensor, nn
from torch.ao.quantization.quantize import quantize_dynamic

import kern.torch

PROSE = Path(__file__).with_name("prose.txt")  # model-written
TOKENS = 1, 256
PROMPT = 64  # the tokens that a decoder has cached when it takes one more
TOLERANCE = 0.2  # against float. PyTorch's result is too far from float's to be compared with.


@dataclass(frozen=True)
class Source:
    repository: str
    loader: str  # the name of Transformers' class


MODELS = {
    "gpt2": Source("openai-community/gpt2", "AutoModelForCausalLM"),
    "smollm2": Source("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"),
    "minilm": Source("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "flan-t5": Source("google/flan-t5-small", "AutoModelForSeq2SeqLM"),
}
TINY = "tiny"  # a random model, for a smoke run


def quiet_transformers() -> Any:
    """Imports it only when a case needs it, since that takes seconds."""
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return transformers


def load(name: str) -> tuple[Any, Tensor]:
    """The model in float32, and the first 512 tokens of the prose."""
    transformers = quiet_transformers()
    if name == TINY:
        sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 50}
        config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
        return transformers.GPT2LMHeadModel(config).eval(), torch.randint(50, (1, 512))
    source = MODELS[name]
    try:
        model = getattr(transformers, source.loader).from_pretrained(source.repository, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source.repository)
    except OSError as error:
        raise NotImplementedError(f"{source.repository} cannot be had: {error}") from error
    return model, tokenizer(PROSE.read_text(), return_tensors="pt", truncation=True, max_length=512).input_ids


def convert_with_pytorch(model: nn.Module) -> nn.Module:
    """Uses the default engine. It gets GPT-2's Conv1D as Linear, since it would skip that."""
    model = copy.deepcopy(model)
    for name, layer in list(model.named_modules()):
        if type(layer).__name__ == "Conv1D":
            plain = nn.Linear(layer.nx, layer.nf, device="meta")
            plain.weight, plain.bias = nn.Parameter(layer.weight.T.contiguous()), layer.bias
            model.set_submodule(name, plain)
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated it
        quantize_dynamic(model, {nn.Linear}, inplace=True)  # type: ignore[no-untyped-call]
    return model


@torch.inference_mode()
def forward(model: Any, ids: Tensor) -> Any:
    """An encoder-decoder gets the tokens on both sides."""
    return model(ids, **({"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}))


def next_token(model: Any, ids: Tensor) -> Call:
    """One step of generation after a prompt."""
    prompt = forward(model, ids[:, :PROMPT])
    key = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    cache, token = prompt[key], ids[:, PROMPT : PROMPT + 1]
    inputs: dict[str, object] = {"input_ids": token}
    if model.config.is_encoder_decoder:
        inputs = {"decoder_input_ids": token, "encoder_outputs": (prompt.encoder_last_hidden_state,)}

    @torch.inference_mode()
    def step() -> Any:
        output = model(**inputs, **{key: cache})
        cache.crop(-1)
        return output

    return step


def contenders(name: str, tokens: int) -> dict[str, Contender]:
    exact, ids = load(name)

    def call(model: Any) -> Any:
        is_step = tokens == 1 and exact.can_generate()
        return next_token(model, ids) if is_step else partial(forward, model, ids[:, :tokens])

    ours, theirs = call(kern.torch.convert(exact, progress=False)), call(convert_with_pytorch(exact))
    found, expected = (run()[0].log_softmax(-1) for run in (ours, call(exact)))
    compare("the output of float", found, expected, TOLERANCE)
    return {"kern": Contender([ours]), torch.backends.quantized.engine: Contender([theirs])}


def cases(setup: Setup) -> Iterator[Case]:
    if setup.device.type != "cpu":
        return
    for name in [TINY] if setup.smoke else MODELS:
        for tokens in TOKENS:
            group = "one token" if tokens == 1 else "many tokens"
            yield Case({"py_model": [0]}, f"{name}/T={tokens}", group, partial(contenders, name, tokens))
