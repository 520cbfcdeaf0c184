"""Lets Transformers save and load converted models. Transformers is imported only where it is in use."""

from __future__ import annotations

import functools
import sys
from typing import Any, NoReturn

from torch import nn

from kern.torch._packed_layer import PackedLayer
from kern.torch._quantized import QuantizedEmbeddingBags

_OLDEST_TRANSFORMERS = 5


def enable_from_pretrained() -> None:
    """Teaches Transformers' from_pretrained() to load what a converted model's save_pretrained() wrote.

    Without this call, from_pretrained() refuses such a model. docs/convert.md is the guide.
    """
    if not _is_transformers_recent():
        raise ImportError(f"loading a converted model needs Transformers {_OLDEST_TRANSFORMERS} or later")
    import kern.torch._quantizer  # noqa: F401 - it registers its classes


def record_conversion(model: nn.Module) -> None:
    """Prepares for save_pretrained() each model of Transformers' in `model` that has converted layers."""
    if (modeling := sys.modules.get("transformers.modeling_utils")) is None:
        return
    _watch_saving(modeling.PreTrainedModel)
    owners: list[Any] = [x for x in model.modules() if isinstance(x, modeling.PreTrainedModel)]
    for owner in owners:
        if not _has_converted_layers(owner):
            continue
        if not _is_transformers_recent():
            owner.save_pretrained = _refuse_to_save
            continue
        from kern.torch._quantizer import KernConfig, KernQuantizer

        _forget_broken_ties(owner)
        if getattr(owner, "hf_quantizer", None) is None:
            owner.hf_quantizer = KernQuantizer(KernConfig())
        elif not isinstance(owner.hf_quantizer, KernQuantizer):
            owner.save_pretrained = _refuse_to_save


def _has_converted_layers(model: nn.Module) -> bool:
    return any(isinstance(x, PackedLayer | QuantizedEmbeddingBags) for x in model.modules())


@functools.cache
def _watch_saving(base: Any) -> None:
    """Makes the config that save_pretrained() writes agree with the model's layers.

    convert() may have seen only a part of the model, and a float model may share a converted one's config.
    """
    save = base.save_pretrained

    @functools.wraps(save)
    def save_pretrained(self: Any, *args: Any, **options: Any) -> Any:
        if _has_converted_layers(self):
            record_conversion(self)
            if vars(self).get("save_pretrained") is _refuse_to_save:
                _refuse_to_save()
            return save(self, *args, **options)
        found = getattr(self.config, "quantization_config", None)
        settings = found if isinstance(found, dict) else getattr(found, "__dict__", {})
        if settings.get("quant_method") != "kern":
            return save(self, *args, **options)
        del self.config.quantization_config
        try:
            return save(self, *args, **options)
        finally:
            self.config.quantization_config = found

    base.save_pretrained = save_pretrained


def _is_transformers_recent() -> bool:
    import transformers

    return int(transformers.__version__.partition(".")[0]) >= _OLDEST_TRANSFORMERS


def _refuse_to_save(*args: object, **options: object) -> NoReturn:
    raise RuntimeError(
        f"save_pretrained() of a converted model needs Transformers {_OLDEST_TRANSFORMERS} or later, and a "
        "model that nothing else has quantized: save its state_dict() instead"
    )


def _forget_broken_ties(model: Any) -> None:
    """Leaves tie_weights() only the parameters that are still tied, since it would look for the others."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    model.all_tied_weights_keys = {
        alias: source
        for alias, source in getattr(model, "all_tied_weights_keys", {}).items()
        if alias in parameters and parameters[alias] is parameters.get(source)
    }
    model._tied_weights_keys = dict(model.all_tied_weights_keys)
