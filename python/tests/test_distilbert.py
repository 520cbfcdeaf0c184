"""The DistilBERT example: its promise on the real model, and its command line on a tiny one."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import kern.torch

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/distilbert.py")))


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, PyTorch's threads spend their time waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_the_real_model_keeps_its_predictions(example):
    try:
        tokenizer, model = example.load(example.MODEL)
    except OSError as error:
        pytest.skip(f"{example.MODEL} cannot be had: {error}")
    converted = example.convert_with_kern(model)
    kinds = [type(layer) for layer in converted.modules()]
    assert kinds.count(kern.torch.QuantizedLinear) == 38 and torch.nn.Linear not in kinds
    assert example.saved_bytes(converted) < 0.27 * 4 * model.num_parameters()

    sentences = example.read_sentences(example.SENTENCES)
    found = example.predict({"float": model, "kern": converted}, example.tokenize(tokenizer, sentences, 16))
    exact, ours = found["float"].argmax(1), found["kern"].argmax(1)
    assert len(set(sentences)) == len(ours) > 250
    assert 0.3 < exact.double().mean() < 0.7  # so that a model that always says the same would fail
    assert (ours == exact).double().mean() >= 0.98


@pytest.fixture
def run(example, tmp_path):
    """Runs the example on these sentences, with a tiny random model in a folder."""
    torch.manual_seed(1)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "not"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    config = transformers.DistilBertConfig(
        vocab_size=len(words), max_position_embeddings=16, n_layers=1, n_heads=2, dim=32, hidden_dim=64
    )
    transformers.DistilBertForSequenceClassification(config).save_pretrained(tmp_path)

    def run(text, *arguments):
        (path := tmp_path / "sentences.txt").write_text(text, encoding="utf-8")
        options = ["--model", tmp_path, "--sentences", path, *arguments]
        example.main([str(option) for option in options])

    return run


def test_a_folder_and_sentences_of_the_users(run, capsys):
    run(f"# a comment\ngood\n\nnot bad, café\n#hashtag\n{'too long ' * 50}\n", "--batch-size", 3)
    out = capsys.readouterr().out
    assert "4 sentences in 2 batches" in out
    assert re.search(r"Same prediction as float +4 \(100.0%\) +\d \(.*%\) +4 \(100.0%\)", out)
    for part in "Linear layers", "Word table", "Whole model":
        assert re.search(rf"{part}: kern's speed +[\d.]+x +[\d.]+x", out)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("# only a comment\n", [], "has no sentences"),
        ("good", ["--sentences", "/no/such/file"], "No such file"),
        ("good", ["--batch-size", 0], "must be at least 1"),
    ],
)
def test_bad_input(run, capsys, text, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        run(text, *arguments)
    assert message in capsys.readouterr().err
