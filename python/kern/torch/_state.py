"""What the modules' state_dicts have in common."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


class Versioned(nn.Module):
    """Refuses a state_dict in a later format than its own."""

    _version = 1

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *args: Any
    ) -> None:
        version = local_metadata.get("version", 1)
        if version > self._version:
            raise RuntimeError(
                f"the state of {type(self).__name__} has version {version}, and needs a later kern: "
                f"this one reads up to version {self._version}"
            )
        self._load(state_dict, prefix, local_metadata.get("assign_to_params_buffers", False), Report(*args))
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)

    def _load(self, state_dict: dict[str, Any], prefix: str, assign: bool, report: Report) -> None:
        """Takes out of `state_dict` what is neither a parameter nor a buffer."""


class Report:
    """Where a load's faults go. load_state_dict() raises them together."""

    def __init__(self, strict: bool, missing: list[str], unexpected: list[str], errors: list[str]) -> None:
        self.missing, self.errors = missing, errors

    def take(self, state_dict: dict[str, Any], key: str) -> Tensor | None:
        if key not in state_dict:
            self.missing.append(key)
            return None
        saved = state_dict.pop(key)
        if isinstance(saved, Tensor):
            return saved
        self.errors.append(f"{key} must be a tensor, not {type(saved).__name__}")
        return None


class NamedByPosition:
    """Lets a sequence's items be read as attributes, as torch.distributed.checkpoint does for "name.0"."""

    def __getattr__(self, name: str) -> Any:
        if not name.isdigit():
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self[int(name)]  # type: ignore[index]


class Tensors(NamedByPosition, tuple[Tensor, ...]):
    pass


_TRIPWIRE = b"converted by kern"


def tripwire() -> Tensor:
    """What a converted layer saves under the name of the float layer's weight.

    A float layer then refuses the state for its shape. If the name were missing, a lenient load, such as
    Transformers' from_pretrained(), would leave the layer's weights random.
    """
    return as_tensor(_TRIPWIRE)


def is_tripwire(saved: object) -> bool:
    return isinstance(saved, Tensor) and (saved.dtype, saved.shape) == (torch.uint8, (len(_TRIPWIRE),))


def as_tensor(data: bytes) -> Tensor:
    return torch.tensor(list(data), dtype=torch.uint8, device="cpu")


def as_bytes(tensor: Tensor) -> bytes:
    return bytes(tensor.tolist())
