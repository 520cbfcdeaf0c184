"""A converted model of Transformers' is saved and loaded whole, or is refused."""

import copy
import json
import pickle
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from kern import _native
from kern.torch import QuantizedConv, QuantizedLinear, convert, enable_from_pretrained

transformers = pytest.importorskip("transformers", minversion="5")
safetensors = pytest.importorskip("safetensors.torch")

FIXTURE = Path(__file__).parent / "fixtures" / "pretrained-v1"
IDS = torch.tensor([[3, 1, 4, 1, 5, 9]])
SIZES = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 1, "num_attention_heads": 2}
TOKENS = {"vocab_size": 20, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
MODELS = {
    "GPT2LMHeadModel": {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 16},
    "LlamaForCausalLM": SIZES | {"tie_word_embeddings": True},
    "GemmaForCausalLM": SIZES | {"head_dim": 16, "num_key_value_heads": 1},  # whose table scales its rows
    "GPTNeoXForCausalLM": SIZES,  # whose checkpoints have other names than its layers
    "T5ForConditionalGeneration": {"d_model": 32, "d_ff": 40, "d_kv": 8, "num_layers": 1, "num_heads": 2},
    "BertForMaskedLM": SIZES,  # whose head has a tied bias
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)
    enable_from_pretrained()


def new_model(name="GPT2LMHeadModel"):
    cls = getattr(transformers, name)
    model = cls(cls.config_class(**MODELS[name], **TOKENS, decoder_start_token_id=0)).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # so that no bias is 0
    return model


@torch.no_grad()
def logits(model):
    return model(IDS, **({"decoder_input_ids": IDS} if model.config.is_encoder_decoder else {}))[0]


def reloaded(model, folder, **options):
    model.save_pretrained(folder, **options)
    loaded, report = type(model).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return loaded


def structure(model):
    """Each layer's class, and the keys that share each tensor."""
    keys = {}
    for key, tensor in (state := model.state_dict(keep_vars=True)).items():
        keys.setdefault(tensor.data_ptr(), []).append(key)
    return repr(model), sorted(keys.values()), len(state)


def assert_same(ours, theirs):
    assert structure(ours) == structure(theirs)
    assert torch.equal(logits(ours), logits(theirs))


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_is_the_same(name, tmp_path):
    model = convert(new_model(name))
    loaded = reloaded(model, tmp_path)
    loaded.tie_weights()
    assert_same(loaded, model)
    if model.can_generate():
        assert torch.equal(
            *(each.generate(IDS, max_new_tokens=3, do_sample=False) for each in (loaded, model))
        )


@pytest.mark.parametrize(
    "options",
    [
        {"bits": 4, "group_size": 64},
        {"dtype": torch.float16, "format": "q4"},
        {"where": lambda name, layer: name not in ("shared", "lm_head")},
        {"where": lambda name, layer: name == "shared" or name.endswith(".q")},
        {"where": lambda name, layer: isinstance(layer, torch.nn.Linear), "inplace": True},
    ],
)
def test_options_survive_in_shards(options, tmp_path):
    model = convert(new_model("T5ForConditionalGeneration"), **options)
    assert_same(reloaded(model, tmp_path, max_shard_size="8KB"), model)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1


def test_version_1():
    """The fixture has 4-bit layers, an 8-bit head, a float layer and tied tables. Never write it again."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(FIXTURE)
    assert (model.lm_head.bits, model.encoder.block[0].layer[0].SelfAttention.q.bits) == (8, 4)
    assert_close(
        logits(model), torch.tensor(json.loads((FIXTURE / "logits.json").read_text())), rtol=0, atol=0.05
    )


def test_attention_layers(tmp_path):
    config = transformers.SiglipVisionConfig(**SIZES, image_size=8, patch_size=4)
    model = convert(transformers.SiglipVisionModel(config).eval(), report=lambda report: None)
    loaded, image = reloaded(model, tmp_path), torch.rand(1, 3, 8, 8)
    assert "QuantizedMultiheadAttention" in repr(loaded)
    assert torch.equal(loaded(image).pooler_output, model(image).pooler_output)


@pytest.mark.parametrize("options", [{}, {"dtype": torch.bfloat16}])
def test_convolutions(options, tmp_path):
    config = transformers.ResNetConfig(hidden_sizes=[32], depths=[1], layer_type="basic", embedding_size=16)
    model, image = convert(transformers.ResNetModel(config).eval(), report=print), torch.rand(1, 3, 16, 16)
    shortcut = model.encoder.stages[0].layers[0].shortcut  # convert() left it, but a user need not
    shortcut.convolution = QuantizedConv.from_float(shortcut.convolution)
    model.save_pretrained(tmp_path)
    loaded, report = type(model).from_pretrained(tmp_path, output_loading_info=True, **options)
    assert not any(report.values()) and repr(loaded).count("QuantizedConv") == 4
    assert (
        loaded.dtype == loaded.embedder.embedder.convolution.weight.dtype == options.get("dtype", image.dtype)
    )
    assert torch.equal(*(each(image.to(loaded.dtype))[0] for each in (loaded, model.to(loaded.dtype))))


def test_a_loaded_model_is_copied_and_saved_over_its_own_files(tmp_path):
    model = convert(new_model())
    loaded = reloaded(model, tmp_path)
    for other in (
        copy.deepcopy(loaded),
        pickle.loads(pickle.dumps(loaded)),
        reloaded(loaded, tmp_path),
        loaded,
    ):
        assert_same(other, model)
    assert_same(reloaded(loaded.transformer, tmp_path / "part"), model.transformer)


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "T5ForConditionalGeneration"])
def test_another_float_type(name, tmp_path):
    (model := convert(new_model(name))).save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path, dtype=torch.float16)
    assert_close(logits(loaded), logits(model).half(), rtol=0.05, atol=0.05)
    for path, layer in loaded.named_modules():
        if isinstance(layer, QuantizedLinear):  # T5 keeps `wo` in float32, where float16 would overflow
            assert layer.weight.dtype == (torch.float32 if path.endswith(".wo") else torch.float16)
    assert logits(loaded.float()).dtype == torch.float32


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_weights_are_served_from_the_file(tmp_path, monkeypatch):
    convert(new_model()).save_pretrained(tmp_path)
    for would_need_floats in "weights_pack", "weights_unpack", "pack_rows":
        monkeypatch.delattr(_native, would_need_floats)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert logits(loaded).isfinite().all()
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines if str(tmp_path) in line]
    buffers = [buffer for buffer in loaded.buffers() if buffer.dtype == torch.uint8]
    assert len(buffers) == 7
    assert all(any(low <= buffer.data_ptr() < high for low, high in spans) for buffer in buffers)


@pytest.mark.parametrize("where", [None, lambda name, layer: "wpe" in name])
def test_without_kern_the_model_is_refused(where, tmp_path, monkeypatch):
    convert(new_model(), where=where).save_pretrained(tmp_path)
    monkeypatch.delitem(transformers.quantizers.auto.AUTO_QUANTIZATION_CONFIG_MAPPING, "kern")
    with pytest.raises(RuntimeError, match="mismatched"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


def test_what_could_not_be_loaded_is_not_saved(tmp_path, monkeypatch):
    model = convert(new_model())
    model.lm_head.activation = "relu"
    with pytest.raises(ValueError, match="'lm_head' has a fused activation"):
        model.save_pretrained(tmp_path)
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.57.0")
    with pytest.raises(RuntimeError, match="needs Transformers 5"):
        convert(new_model()).save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())


def flip_a_bit(tensors, config):
    tensors["lm_head.packed_weight"][-1] ^= 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (flip_a_bit, "checksum"),
        (lambda tensors, config: tensors.pop("lm_head.packed_weight"), "Missing key"),
        (lambda tensors, config: tensors.pop("transformer.ln_f.weight"), "lack 'transformer.ln_f.weight'"),
        (lambda tensors, config: config.update(version=2), "needs a later kern"),
        (lambda tensors, config: config.update(outliers=3), "unknown entries: outliers"),
        (lambda tensors, config: config["groups"][0]["layers"].pop(), "lack 'transformer.wpe.weight'"),
        (lambda tensors, config: config["groups"][0]["options"].update(format="q4"), "saved as 'q8'"),
    ],
)
def test_damaged_files_are_refused(change, message, tmp_path):
    convert(new_model()).save_pretrained(tmp_path)
    tensors = safetensors.load((tmp_path / "model.safetensors").read_bytes())
    config = json.loads((tmp_path / "config.json").read_text())
    change(tensors, config["quantization_config"])
    safetensors.save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises((RuntimeError, ValueError), match=message):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


def test_another_class_is_refused(tmp_path):
    convert(new_model()).save_pretrained(tmp_path)
    for cls in transformers.AutoModel, transformers.AutoModelForSequenceClassification:
        with pytest.raises(ValueError, match="as the GPT2LMHeadModel that was saved"):
            cls.from_pretrained(tmp_path)


@pytest.mark.parametrize("device_map", ["auto", {"transformer": "cpu", "lm_head": "disk"}])
def test_a_map_that_may_split_the_model_is_refused(device_map):
    """from_pretrained() asks the quantizer in this way, but only if the package accelerate is installed."""
    with pytest.raises(ValueError, match="leave device_map out, or name one device"):
        convert(new_model()).hf_quantizer.validate_environment(device_map=device_map)


@pytest.mark.parametrize("part", ["transformer", "transformer.h", "lm_head"])
def test_a_model_of_which_a_part_was_converted(part, tmp_path):
    model = new_model()
    model.set_submodule(part, convert(model.get_submodule(part), inplace=True))
    assert torch.equal(logits(reloaded(model, tmp_path)), logits(model))


def test_a_float_model_that_shares_a_converted_ones_config(tmp_path):
    converted = new_model()
    exact = type(converted)(converted.config).eval()
    served = reloaded(convert(converted, inplace=True), tmp_path / "converted")
    for model in exact, type(served)(served.config).eval():
        assert torch.equal(logits(reloaded(model, tmp_path / "float")), logits(model))
    converted.config.save_pretrained(tmp_path / "float")
    with pytest.raises(ValueError, match="the files hold float weights"):
        type(converted).from_pretrained(tmp_path / "float")
