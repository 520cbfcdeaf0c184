"""Lets torch.distributed.checkpoint load fused tables through torch.compile and DistributedDataParallel.

Its keys leave those wrappers out, and set_model_state_dict() puts them back only for parameters and buffers.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from kern.torch._optimizer_hooks import FUSED_MODULES

# The names under which those wrappers hold a module.
_WRAPPED = "_orig_mod", "module"
# These wrappers are in no key, and put their own names back.
_UNSEEN = "_checkpoint_wrapped_module", "_fsdp_wrapped_module"


def watch_wrapper(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """A hook on the registration of every submodule."""
    is_wrapper = name == "_orig_mod" or isinstance(parent, DistributedDataParallel)
    if not is_wrapper or child is None:
        return
    fused = [module for module in child.modules() if id(module) in FUSED_MODULES]
    if fused:
        parent.register_load_state_dict_pre_hook(_put_wrapper_back)  # type: ignore[no-untyped-call]
    if fused and isinstance(parent, DistributedDataParallel):
        _allow_broadcast(fused)
        parent.register_forward_hook(partial(_allow_broadcast, fused))


def _allow_broadcast(fused: list[Any], *_: object) -> None:
    """DistributedDataParallel copies every parameter from one rank when it is made, and when join() ends."""
    for module in () if torch.compiler.is_compiling() else fused:
        module._allow_one_write()


def _put_wrapper_back(wrapper: nn.Module, state_dict: dict[str, Any], prefix: str, *_: object) -> None:
    """Adds this wrapper's name to the keys of fused tables. A wrapper inside it adds its own name later."""
    fused = {path: module for path, module in wrapper.named_modules() if id(module) in FUSED_MODULES}
    for path, module in fused.items():
        name, *inside = path.split(".")
        for entry in module._fused_state():
            for left_out in _UNSEEN, (*_UNSEEN, *_WRAPPED):
                key = ".".join([*(part for part in inside if part not in left_out), entry])
                if prefix + key in state_dict and key.removesuffix("." + entry) not in fused:
                    state_dict.setdefault(f"{prefix}{name}.{key}", state_dict.pop(prefix + key))
