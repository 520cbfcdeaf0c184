"""Runs the Python blocks of each page of the manual, in order, as one program."""

import re
import string
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import kern

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
RUN_ELSEWHERE = "torchrec.md", "calibration.md"  # by `make test-torchrec`, and by test_calibration.py
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text()) and page.name not in RUN_ELSEWHERE
]


def given_a_quantized_model():
    """A small file in the format that the page describes."""
    import safetensors.torch

    codes, scales, _ = kern.quantize_dynamic(torch.randn(3, 8), "int8", channel_axis=0, scheme="symmetric")
    tensors = {
        "pooler.dense.weight": codes,
        "pooler.dense.weight.scale": scales,
        "embeddings.word_embeddings.weight": kern.pack_rows(torch.randn(5, 8), "q4"),
    }
    safetensors.torch.save_file(tensors, "model-q4.safetensors")
    return {"safetensors": safetensors, "torch": torch}


def given_a_language_model():
    """A tiny random model, in a folder that from_pretrained() takes in the place of the hub's model."""
    import transformers

    folder, pieces = "distilbert/distilgpt2", ["<|endoftext|>", "Ġ", *string.ascii_letters]
    tokens = {"vocab_size": len(pieces), "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(n_embd=32, n_head=2, n_layer=1, **tokens)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    return {}


# The files and names that a page's text takes for granted.
GIVEN = {"convert.md": given_a_language_model, "examples.md": given_a_quantized_model}


@pytest.fixture
def as_one_rank_of_torchrun(monkeypatch):
    settings = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
    for name, value in (settings | {"GLOO_SOCKET_IFNAME": "lo"}).items():
        monkeypatch.setenv(name, str(value))
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


def test_the_examples_are_found():
    assert {"python.md", "pytorch.md", *GIVEN} <= {page.name for page in PAGES}


@pytest.mark.usefixtures("as_one_rank_of_torchrun")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(1)
    text, names = page.read_text(), {"__name__": "__main__"} | GIVEN.get(page.name, dict)()
    for block in BLOCK.finditer(text):
        if "import torchrec" in block[1]:  # `make test-torchrec` runs the README's example
            continue
        lines_before = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback shows the page's line
        exec(compile(lines_before + block[1], page, "exec"), names)
