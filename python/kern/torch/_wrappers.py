"""Lets torch.distributed.checkpoint load fused tables through torch.compile and DistributedDataParallel.

Its keys leave those wrappers out. set_model_state_dict() puts them back only for parameters and buffers, and
insists on a key for each of those.
"""

from __future__ import annotations

from typing import Any

from torch import nn

from kern.torch._optimizer_hooks import FUSED_MODULES

# The names under which those wrappers hold a module.
_WRAPPED = "_orig_mod", "module"
# These wrappers are in no key, and put their own names back.
_UNSEEN = "_checkpoint_wrapped_module", "_fsdp_wrapped_module"


class _WithAnchor(set[str]):
    """A module's set of what no state_dict holds, where set_model_state_dict() is to find the anchor.

    The anchor is no real member, since torch.export takes each member for a buffer.
    """

    def __contains__(self, name: object) -> bool:
        return name == "anchor" or super().__contains__(name)


def watch_wrapper(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """A hook on the registration of every submodule."""
    if name not in _WRAPPED or child is None:
        return
    if fused := [module for module in child.modules() if id(module) in FUSED_MODULES]:
        parent.register_load_state_dict_pre_hook(_put_wrapper_back)  # type: ignore[no-untyped-call]
    for module in fused:
        if not module.get_parameter("anchor").is_meta:  # a meta anchor is what makes that function assign
            module._non_persistent_buffers_set = _WithAnchor(module._non_persistent_buffers_set)


def _put_wrapper_back(wrapper: nn.Module, state_dict: dict[str, Any], prefix: str, *_: object) -> None:
    """Adds this wrapper's name to the keys of fused tables. A wrapper inside it adds its own name later."""
    for path, module in wrapper.named_modules():
        name, *inside = path.split(".")
        if id(module) not in FUSED_MODULES or name not in _WRAPPED:
            continue
        for entry in module._fused_state():
            for left_out in _UNSEEN, (*_UNSEEN, *_WRAPPED):
                key = ".".join([*(part for part in inside if part not in left_out), entry])
                if prefix + key in state_dict:
                    state_dict.setdefault(f"{prefix}{name}.{key}", state_dict.pop(prefix + key))
