"""Whole converted models: what is reported, and that they are copied, loaded and captured as before."""

import copy
import io
import pickle
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
import transformers
from converted_models import Everything
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

from kern.torch import FloatLayersWarning, QuantizedLinear, _convert, _quantized, convert

pytestmark = pytest.mark.filterwarnings(
    "ignore:LSTM with projections",
    "ignore:.*torch.jit.* is (deprecated|not supported)",
    "error::kern.torch.FloatLayersWarning",
)
IDS = Everything.IDS


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(1)
    with torch.no_grad():
        yield


def report_of(model, **options):
    reports = []
    convert(model, report=reports.append, **options)
    return reports[0]


def test_every_kind_is_converted_and_the_original_stays():
    model = Everything().eval()
    expected = model(IDS)
    converted = convert(model)
    assert_close(converted(IDS), expected, rtol=0, atol=0.25)
    assert all(parameter.numel() <= 4 for parameter in converted.parameters())
    assert not any(module.training for module in converted.modules())
    for tensor in converted.state_dict().values():
        tensor.zero_()
    assert torch.equal(model(IDS), expected)


def test_a_model_from_inference_mode_can_be_loaded_and_moved():
    with torch.inference_mode():
        model = convert(Everything().eval())
    model.load_state_dict(Everything().state_dict())
    assert model.bfloat16()(IDS).dtype == torch.bfloat16
    assert model.to("meta")(IDS.to("meta")).shape == (2, 5, 9)


def test_copies_and_loads():
    converted = convert(Everything().eval())
    with torch.device("meta"):
        empty = convert(Everything().eval())
    empty.load_state_dict(converted.state_dict(), assign=True)
    other = convert(Everything().eval())
    other.load_state_dict(safetensors.torch.load(safetensors.torch.save(converted.state_dict())))
    for each in (empty.to("cpu"), other, copy.deepcopy(converted), pickle.loads(pickle.dumps(converted))):
        assert torch.equal(each(IDS), converted(IDS))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_the_state_of_version_1_loads_whole(device):
    """Version 1 left the recurrent layers, attention, the encoder, Conv1D and the scaled table in float."""
    saved = torch.load(Path(__file__).parent / "fixtures" / "converted-v1.pt", weights_only=True)
    with torch.device(device):
        model = convert(Everything().eval())
    keys = list(saved["state"])
    model.load_state_dict(saved["state"], assign=device == "meta")
    assert_close(model(IDS), saved["output"], rtol=0, atol=0.2)
    assert list(saved["state"]) == keys


@pytest.mark.parametrize(
    "key", ["lstm.weight_hh_l1", "attention.q_proj_weight", "conv.weight", "scaled.weight"]
)
def test_float_state_of_the_wrong_shape_is_refused(key):
    state = torch.load(Path(__file__).parent / "fixtures" / "converted-v1.pt", weights_only=True)["state"]
    state[key] = state[key][1:]
    with pytest.raises(RuntimeError, match=f"size mismatch for {key}|{key.split('.')[0]}.* size mismatch"):
        convert(Everything()).load_state_dict(state)


def saved_and_loaded(scripted):
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def exported(model):
    sizes = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
    return torch.export.export(model, (IDS,), dynamic_shapes=sizes).module()


def compiled(model):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")


def traced(model):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=torch.jit.TracerWarning, module="kern")
        return saved_and_loaded(torch.jit.trace(model, IDS))


CAPTURES = {
    "fx": torch.fx.symbolic_trace,
    "script": lambda model: saved_and_loaded(torch.jit.script(model)),
    "trace": traced,
    "export": exported,
    "compile": compiled,
}


@pytest.mark.parametrize("capture", CAPTURES)
def test_one_graph_serves_other_sizes(capture):
    model = Everything().eval()
    if capture == "script":
        model.scaled = nn.Embedding(9, 4)  # TorchScript has no super()
    converted = convert(model)
    graph = CAPTURES[capture](converted)
    for ids in (IDS, torch.randint(9, (3, 7))):
        assert_close(graph(ids), converted(ids), rtol=0, atol=0)


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(4, 4, bidirectional=True), nn.GRU(8, 4)

    def forward(self, x, lengths):
        y, (_, c) = self.lstm(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return self.gru(y, c[:1])[0].data


@pytest.mark.parametrize(
    "capture", [torch.jit.script, partial(torch.compile, backend="eager")], ids=["script", "compile"]
)
def test_a_graph_takes_packed_sequences(capture):
    """They break a compiled graph, after which the compiler sees the layer's inner functions."""
    converted, inputs = convert(Packing().eval()), (torch.randn(5, 3, 4), torch.tensor([2, 5, 3]))
    assert torch.equal(capture(converted)(*inputs), converted(*inputs))


def test_fx_runs_a_hook_once_and_refuses_a_lone_layer_by_name():
    model, x = convert(nn.Sequential(nn.GRUCell(4, 4))), torch.randn(4)
    model[0].register_forward_hook(lambda layer, inputs, output: output + 1)
    assert torch.equal(torch.fx.symbolic_trace(model)(x), model(x))
    with pytest.raises(NotImplementedError, match="QuantizedRNNCell as one node"):
        torch.fx.symbolic_trace(model[0])


def partly_convertible():
    hooked, tied = nn.Linear(4, 3), nn.Linear(4, 3)
    hooked.register_forward_hook(print)
    tied.weight = hooked.weight
    tied.forward = torch.neg
    attention = nn.MultiheadAttention(4, 2)
    attention.register_forward_pre_hook(print)
    return nn.ModuleDict(
        {
            "linear": nn.Linear(4, 4),
            "conv": nn.Conv2d(2, 3, 3, dtype=torch.float16),
            "hooked": hooked,
            "tied": tied,
            "attention": attention,
            "subclass": type("Mine", (nn.LSTM,), {})(1, 1),
            "normed": nn.utils.parametrizations.spectral_norm(nn.Linear(4, 2)),
            "own": nn.ParameterDict({"experts": torch.ones(2, 3, 4), "token": torch.ones(1, 1, 4)}),
            "quiet": nn.Sequential(nn.LayerNorm((4, 4)), nn.BatchNorm2d(4), nn.PReLU(4), nn.LazyLinear(2)),
        }
    )


def test_the_report_says_what_was_left_and_why():
    report = report_of(partly_convertible(), inplace=True)
    assert report.converted == ("linear",)
    assert [(layer.name, layer.bytes, layer.reason) for layer in report.left] == [
        ("conv", 108, "it may read a waveform, whose quiet parts 8 bits would lose"),
        ("hooked", 48, "it has hooks"),
        ("tied", 0, "its forward() was replaced"),
        ("attention", 256, "it has hooks"),
        ("subclass", 32, "Mine is a subclass of LSTM, and may behave differently"),
        ("normed", 32, "it is parametrized"),
        ("own", 96, "kern has no quantized ParameterDict"),
    ]
    assert report.left_bytes == 572


def test_a_layers_settings_are_kept_and_a_layer_with_more_state_is_left():
    layer = nn.RNN(2, 2, nonlinearity="relu")
    layer.tag = "mine"
    assert (convert(layer).nonlinearity, convert(layer).tag) == ("relu", "mine")
    layer.register_buffer("first_state", torch.ones(2))
    assert report_of(layer).left[0].reason == "it holds 'first_state' beside its usual parameters"


def test_the_default_report_is_a_warning_at_the_call():
    with pytest.warns(
        FloatLayersWarning, match="572 bytes.*\n  304 bytes in hooked, attention: it has hooks"
    ) as heard:
        convert(partly_convertible(), inplace=True)
    assert [each.filename for each in heard] == [__file__]


def test_what_where_declines_is_listed_and_raises_no_warning():
    model, only_the_head = Everything(), {"where": lambda name, layer: name == "head"}
    convert(model, **only_the_head)
    report = report_of(model, **only_the_head)
    assert all(layer.declined for layer in report.left)
    assert report.left_bytes == sum(p.nbytes for name, p in model.named_parameters() if p.ndim == 2)


def test_a_where_that_suits_only_linear_layers_and_tables():
    report = report_of(Everything(), where=lambda name, layer: layer.weight.numel() > 0)
    assert "head" in report.converted and "could not judge it: 'LSTM' object has no attribute" in str(report)
    with pytest.raises(AttributeError, match="wieght"):
        convert(Everything(), where=lambda name, layer: layer.wieght)


def test_only_a_large_model_shows_progress(capsys, monkeypatch):
    model = nn.Sequential(nn.Linear(10, 10), nn.Embedding(10, 10))
    for large, progress, is_shown in (
        (201, None, False),
        (200, None, True),
        (200, False, False),
        (201, True, True),
    ):
        monkeypatch.setattr(_convert, "LARGE_MODEL_WEIGHTS", large)
        convert(model, progress=progress)
        shown = capsys.readouterr()
        assert not shown.out and ("200/200" in shown.err if is_shown else not shown.err)


def test_a_failure_leaves_the_model_as_it_was():
    model = Everything()
    model.gru.weight_hh_l0[0, 0] = torch.nan
    with pytest.raises(ValueError, match="while converting the layer 'gru'"):
        convert(model, inplace=True)
    assert type(model.words) is nn.Embedding


def test_a_table_is_packed_in_blocks(monkeypatch):
    table = nn.Embedding(9, 8)
    whole = convert(table)
    monkeypatch.setattr(_quantized, "_BLOCK_BYTES", 64)
    assert torch.equal(convert(table).weights[0], whole.weights[0])
    table.weight[5, 0] = torch.nan
    with pytest.raises(ValueError, match=r"(?s)row 1\b.*counted from row 4"):
        convert(table)


SMALL = {
    "vocab_size": 50,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
}
SEQ2SEQ = SMALL | {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
}
SEQ2SEQ |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
DECODER = SMALL | {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
WHISPER = {
    "num_mel_bins": 4,
    "max_source_positions": 3,
    "max_target_positions": 16,
    "begin_suppress_tokens": None,
}
TRANSFORMERS = {
    "GPT2LMHeadModel": DECODER,
    "LlamaForCausalLM": DECODER | {"intermediate_size": 32, "tie_word_embeddings": True},
    "T5ForConditionalGeneration": DECODER
    | {"d_ff": 32, "d_kv": 8, "num_decoder_layers": 1, "feed_forward_proj": "gated-gelu"},
    "BartForConditionalGeneration": SEQ2SEQ | {"scale_embedding": True},
    "WhisperForConditionalGeneration": SEQ2SEQ | WHISPER,
}


def tiny(name):
    cls = getattr(transformers, name)
    inputs = {"input_features": torch.randn(2, 4, 6)} if "Whisper" in name else {"input_ids": IDS + 3}
    return cls(cls.config_class(**TRANSFORMERS[name])).eval(), inputs


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers_models_convert_fully_and_generate(name):
    model, inputs = tiny(name)
    forced = inputs | ({"decoder_input_ids": IDS} if model.config.is_encoder_decoder else {})
    expected = model(**forced, output_hidden_states=True)  # which leaves hooks in the model
    reports = []
    converted = convert(model, report=reports.append)
    assert {layer.name for layer in reports[0].left} <= {"model.encoder.conv1"}  # which is too small here
    result = converted(**forced, output_hidden_states=True)
    assert result.keys() == expected.keys()
    assert_close(result.logits, expected.logits, rtol=0, atol=0.05 * expected.logits.abs().max())
    assert len(converted.generate(**inputs, max_new_tokens=3)) == 2


def bits_of(model):
    return {name: layer.bits for name, layer in model.named_modules() if isinstance(layer, QuantizedLinear)}


def test_4_bits_reach_every_kind_but_the_head():
    model = Everything().eval()
    assert set(bits_of(convert(model)).values()) == {8}
    converted = convert(model, bits=4)
    assert [name for name, bits in bits_of(converted).items() if bits != 4] == ["head"]
    assert (converted.conv.group_size, converted.head.group_size) == (32, None)
    assert_close(converted(IDS), model(IDS), rtol=0, atol=0.3 * model(IDS).abs().max())
    grouped = convert(model, group_size=64)
    assert (grouped.head.bits, grouped.head.group_size) == (8, 64)


def test_how_the_head_is_found():
    def heads(model, **options):
        return report_of(model, bits=4, **options).heads

    plain = nn.Sequential(nn.Embedding(4, 4), nn.Linear(4, 4), nn.Linear(4, 4), nn.GRU(4, 4))
    assert heads(plain) == ("2",)
    assert heads(plain, where=lambda name, layer: name != "2") == ()
    assert heads(plain[2]) == ()
    assert heads(convert(plain, where=lambda name, layer: name == "3")) == ("2",)
    plain[1].weight = plain[0].weight
    assert heads(plain) == ("1",)
    untied = transformers.GPT2LMHeadModel(transformers.GPT2Config(**DECODER, tie_word_embeddings=False))
    assert heads(nn.Sequential(untied, nn.Linear(4, 4))) == ("0.lm_head",)


def test_a_model_that_has_8_bits_already_is_not_passed_off_as_one_of_4():
    model = Everything().eval()
    with pytest.raises(ValueError, match="converted already"):
        convert(convert(model), bits=4)
    for small in convert(model, bits=4), convert(nn.Sequential(nn.Linear(4, 4)), bits=4):
        assert bits_of(convert(small, bits=4)) == bits_of(small)


def test_a_pipeline_is_refused_with_a_hint():
    with pytest.raises(TypeError, match="not SimpleNamespace: convert its attribute `model`"):
        convert(SimpleNamespace(model=nn.Linear(4, 4)))


@pytest.mark.parametrize(
    "options",
    [{"bits": 3}, {"bits": 4, "dtype": torch.float16}, {"group_size": 5}, {"report": []}, {"where": ["0"]}],
)
def test_a_bad_option_is_refused_even_if_no_layer_would_use_it(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        convert(nn.ReLU(), **options)


def test_a_float_layer_refuses_converted_state_even_in_a_lenient_load():
    model = Everything()
    for name in ("words", "bag", "scaled", "lstm", "cell", "attention", "conv"):
        layer = model.get_submodule(name)
        with pytest.raises(RuntimeError, match="size mismatch"):
            layer.load_state_dict(convert(layer).state_dict(), strict=False)


def test_functional_call():
    converted, other, x = convert(Recurrent()), convert(Recurrent()), torch.randn(5, 3, 4)
    before = converted(x)
    assert torch.equal(torch.func.functional_call(converted, other.state_dict(), x), other(x))
    assert torch.equal(converted(x), before)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 4, proj_size=3)

    def forward(self, x):
        return self.lstm(x)[0]


@pytest.mark.parametrize("capture", ["script", "compile"])
def test_gradients_pass_through_a_captured_recurrence(capture):
    model, x = convert(Recurrent()), torch.randn(5, 3, 4, requires_grad=True)
    with torch.enable_grad():
        assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (CAPTURES[capture](model), model)))


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_part_stays_as_it_is():
    scripted = torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))
    model, x, reports = nn.Sequential(scripted, nn.Linear(4, 4)).eval(), torch.randn(2, 4), []
    converted = convert(model, report=reports.append)
    assert isinstance(converted[1], QuantizedLinear)
    assert torch.equal(converted[0](x), scripted(x))
    assert [layer.name for layer in reports[0].left] == ["0.0"]
