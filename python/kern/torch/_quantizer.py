"""kern as a quantizer of Transformers'. Importing this module registers it.

A saved model is its state_dict() in safetensors files, under the model's own names, with each shared tensor
once. Its config names the converted layers and the shared tensors.

Transformers loads only what stayed in float. Meanwhile the layers to be converted keep their float classes,
on the meta device, because models initialize their children's weights even then. Afterwards those layers are
replaced, and take their tensors from the mapped files through load_state_dict(), with all of its checks.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from kern._libraries import dtype_name
from kern.torch._conv import QuantizedConv
from kern.torch._linear import QuantizedLinear
from kern.torch._packed_layer import PackedLayer
from kern.torch._pretrained import record_conversion
from kern.torch._quantized import QuantizedEmbeddingBags
from kern.torch._replace import Options, replace_layers
from kern.torch._stand_in import Composite

METHOD = "kern"
VERSION = 1


@register_quantization_config(METHOD)
class KernConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """The "quantization_config" of config.json.

    Args:
        groups: Each has the "options" of convert(), and the names of the "layers" that were given them.
        aliases: For each key that the files leave out, the key of the same tensor.
        architecture: The class whose names these are.
    """

    def __init__(
        self,
        quant_method: str = METHOD,
        version: int = VERSION,
        groups: Sequence[Mapping[str, Any]] = (),
        aliases: Mapping[str, str] | None = None,
        architecture: str = "",
        **unknown: object,
    ) -> None:
        if version != VERSION:
            raise ValueError(
                f"the model was saved in version {version!r} of kern's form, and needs a later kern: this "
                f"one reads version {VERSION}"
            )
        if unknown:
            raise ValueError(f"the model's quantization_config has unknown entries: {', '.join(unknown)}")
        self.quant_method, self.version, self.architecture = quant_method, version, architecture
        self.groups, self.aliases = list(groups), dict(aliases or {})

    @staticmethod
    def of(model: nn.Module, aliases: Mapping[str, str]) -> KernConfig:
        groups: dict[str, dict[str, Any]] = {}
        for name, layer in _converted_layers(model):
            options = _options_of(name, layer)
            groups.setdefault(repr(options), {"options": options, "layers": []})["layers"].append(name)
        return KernConfig(groups=list(groups.values()), aliases=aliases, architecture=type(model).__name__)

    def plan(self) -> dict[str, Options]:
        plan: dict[str, Options] = {}
        for group in self.groups:
            options = dict(group["options"])
            if "dtype" in options:
                options["dtype"] = getattr(torch, options["dtype"], options["dtype"])
            plan |= dict.fromkeys(group["layers"], Options(**options))
        return plan


@register_quantizer(METHOD)
class KernQuantizer(HfQuantizer):  # type: ignore[misc]
    requires_calibration = True  # so from_pretrained() refuses to convert a float model by itself
    is_trainable = False
    is_compileable = True

    def is_serializable(self) -> bool:
        return True

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
        """save_pretrained() calls it before it writes the config."""
        state, aliases = _without_aliases(model)
        model.config.quantization_config = KernConfig.of(model, aliases)
        model._weight_conversions = []  # which would rename and regroup the keys as the float checkpoint did
        return state, {}

    def update_weight_conversions(self, *args: object, **options: object) -> list[object]:
        return []

    def validate_environment(self, device_map: Any = None, **others: object) -> None:
        places = set(device_map.values()) if isinstance(device_map, dict) else set()
        if isinstance(device_map, str) or len(places) > 1 or "disk" in places:
            raise ValueError(
                f"a converted model loads onto one device, not by the map {device_map!r}: leave device_map "
                "out, or name one device, such as 'cpu'"
            )
        self._device = places.pop() if places else "cpu"

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None, **others: object
    ) -> None:
        config = self.quantization_config
        self._plan, self._saved = config.plan(), _mapped_tensors(checkpoint_files, config.aliases)
        names = {name for name, _ in model.named_modules()}
        if absent := [name for name in self._plan if name not in names]:
            raise ValueError(
                f"{type(model).__name__} has no layer {absent[0]!r}: load the model as the "
                f"{config.architecture} that was saved"
            )
        for name in self._plan:
            if (saved := self._saved.get(f"{name}.weight")) is not None and saved.is_floating_point():
                raise ValueError(
                    f"the config is a converted model's, but the files hold float weights for {name!r}: "
                    "save the model again, into an empty folder"
                )
        self._hidden = _hide_parameters(model, self._plan, _kept_in_float32(model))
        expected = model.state_dict(keep_vars=True)
        for key in sorted(expected.keys() - set(model._keys_to_ignore_on_save or ())):
            if key not in self._saved or self._saved[key].shape != expected[key].shape:
                raise ValueError(
                    f"the files of a converted {config.architecture} lack {key!r} of "
                    f"{tuple(expected[key].shape)}, so {type(model).__name__} would have random weights"
                )
        self._usual_ties = model.all_tied_weights_keys
        model.all_tied_weights_keys = {key: of for key, of in config.aliases.items() if key in expected}
        ours = "|".join(re.escape(name) for name in self._plan)
        ignored = model._keys_to_ignore_on_load_unexpected
        kind = set if isinstance(ignored, set) else list  # which of them it must be depends on the version
        model._keys_to_ignore_on_load_unexpected = kind([*(ignored or ()), rf"^(?:{ours})\."])

    def _process_model_after_weight_loading(self, model: Any, **others: object) -> Any:
        self._reveal_parameters(model)
        replace_layers(model, self._plan)
        placed: dict[int, Tensor] = {}
        for name in self._plan:
            layer, state = model.get_submodule(name), dict[str, Tensor]()
            for key, empty in layer.state_dict(keep_vars=True).items():
                if isinstance(empty, nn.Parameter) and not empty.is_meta:  # a tied bias
                    state[key] = empty
                elif (saved := self._saved.get(f"{name}.{key}")) is not None:
                    if id(saved) not in placed:  # so that aliases stay one tensor on any device
                        dtype = empty.dtype if saved.is_floating_point() else saved.dtype
                        placed[id(saved)] = saved.to(self._device, dtype)
                    state[key] = placed[id(saved)]
            try:
                layer.load_state_dict(state, assign=True)
            except RuntimeError as error:
                error.add_note(f"while loading the layer {name!r}")
                raise
        model.all_tied_weights_keys = self._usual_ties
        model.is_quantized = False  # which would only make half() and float() refuse
        record_conversion(model)
        del self._plan, self._saved, self._hidden, self._usual_ties
        return model

    def _reveal_parameters(self, model: nn.Module) -> None:
        """Gives the layers back their parameters. A tied bias is loaded now, to stay one Parameter."""
        aliases = self.quantization_config.aliases
        loaded = {aliases.get(key, key): p for key, p in model.named_parameters(remove_duplicate=False)}
        for key, (module, name, parameter) in self._hidden.items():
            source = aliases.get(key, key)
            if name == "bias" and source in aliases.values() and source in self._saved:
                values = self._saved[source].to(self._device, parameter.dtype)
                parameter = loaded.setdefault(source, nn.Parameter(values))
            del vars(module)[name]
            module._parameters[name] = parameter


def _converted_layers(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The layers that convert() made, without their parts."""
    parts: set[nn.Module] = set()
    for name, layer in model.named_modules():
        if layer not in parts and isinstance(layer, PackedLayer | QuantizedEmbeddingBags | Composite):
            parts.update(layer.modules())
            yield name, layer


def _options_of(name: str, layer: nn.Module) -> dict[str, object]:
    if isinstance(layer, QuantizedEmbeddingBags):
        return {"format": layer.format}
    if isinstance(layer, QuantizedConv):
        return {"dtype": "int8"}
    linears = [part for part in layer.modules() if isinstance(part, QuantizedLinear)]
    if any(part.activation != "none" for part in linears):
        raise ValueError(
            f"the layer {name!r} has a fused activation, which from_pretrained() could not rebuild: save "
            "the model first, and fuse the activation after loading"
        )
    first = linears[0]
    return {"dtype": dtype_name(first.packed_dtype), "bits": first.bits, "group_size": first.group_size}


def _without_aliases(model: nn.Module) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The state with each tensor once, and for each other key the one that has its tensor."""
    layers = dict(_converted_layers(model))
    ours = {id(buffer) for layer in layers.values() for buffer in layer.buffers()}
    state, aliases, first_keys = {}, {}, dict[int, str]()
    whole, prefixes = model.state_dict(keep_vars=True), tuple(f"{name}." for name in layers)
    # Transformers loads the float layers, so their keys come first and keep the shared tensors.
    for key, tensor in sorted(whole.items(), key=lambda item: item[0].startswith(prefixes)):
        source = first_keys.setdefault(id(tensor), key)
        if source == key:
            state[key] = tensor.detach()
        elif isinstance(tensor, nn.Parameter) or id(tensor) in ours:
            aliases[key] = source
        else:
            state[key] = whole[source].clone()  # Transformers can tie only parameters
    return state, aliases


def _mapped_tensors(files: Sequence[str] | None, aliases: Mapping[str, str]) -> dict[str, Tensor]:
    """Every key's tensor. Each views a private mapping of its file, so nothing is read or copied yet."""
    if not files or not all(file.endswith(".safetensors") for file in files):
        raise ValueError(
            "a converted model loads only from the safetensors files that save_pretrained() wrote"
        )
    tensors: dict[str, Tensor] = {}
    with torch.device("cpu"):  # the caller is building a model on the meta device
        for file in files:
            with safe_open(file, framework="pt") as opened:
                tensors |= {key: opened.get_tensor(key) for key in opened.keys()}  # noqa: SIM118 - it is no dict
    return tensors | {key: tensors[source] for key, source in aliases.items() if source in tensors}


def _kept_in_float32(model: Any) -> list[str]:
    """The patterns of the parameters that the model's own type would not serve."""
    dtype = model.config.dtype
    unless_bfloat16 = (model._keep_in_fp32_modules or ()) if dtype == torch.float16 else ()
    return [*unless_bfloat16, *(model._keep_in_fp32_modules_strict or ())]


def _hide_parameters(
    model: nn.Module, names: Mapping[str, object], in_float32: Sequence[str]
) -> dict[str, tuple[nn.Module, str, nn.Parameter]]:
    """Turns the named layers' parameters into plain attributes, which Transformers does not try to load."""
    hidden = {}
    for name in names:
        for path, module in model.get_submodule(name).named_modules(prefix=name):
            for key, parameter in list(module.named_parameters(recurse=False, remove_duplicate=False)):
                if any(re.search(pattern, f"{path}.{key}") for pattern in in_float32):
                    parameter.data = parameter.data.float()
                vars(module)[key] = module._parameters.pop(key)
                hidden[f"{path}.{key}"] = module, key, parameter
    return hidden
