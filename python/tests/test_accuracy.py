"""A real language model, whose activations have outliers, keeps its predictions when converted by default."""

from pathlib import Path

import pytest
import torch
from torch import nn

from kern.torch import convert

transformers = pytest.importorskip("transformers")

MODEL = "distilbert/distilgpt2"
PROSE = Path(__file__).parents[2] / "bench/python/prose.txt"


@torch.inference_mode()
def test_a_language_model_stays_close_to_float():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be had: {error}")
    ids = tokenizer(PROSE.read_text(), return_tensors="pt").input_ids[:, :128]
    exact = model(ids).logits.log_softmax(-1)
    convert(model, inplace=True)
    assert all(parameter.ndim == 1 for parameter in model.parameters())  # only the norms are left
    ours = model(ids).logits.log_softmax(-1)
    divergence = nn.functional.kl_div(ours, exact, reduction="none", log_target=True).sum(-1).mean()
    assert divergence < 0.05  # it is 0.026; quantizing the outliers with the rest gives 0.15
