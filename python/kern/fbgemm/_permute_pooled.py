"""FBGEMM's two classes that reorder the features of a pooled output."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn


def _lists(
    widths: Sequence[int], permutation: Sequence[int], device: torch.device | None
) -> dict[str, Tensor]:
    """The arguments of permute_pooled_embs, under the names that FBGEMM's checkpoints and pickles have."""
    if sorted(permutation) != list(range(len(widths))):
        raise ValueError(
            f"permute must name each of the {len(widths)} features once, but is {list(permutation)}"
        )
    lists = {
        "_offset_dim_list": list(accumulate(widths, initial=0)),
        "_permute": list(permutation),
        "_inv_permute": sorted(range(len(widths)), key=permutation.__getitem__),
        "_inv_offset_dim_list": list(accumulate((widths[i] for i in permutation), initial=0)),
    }
    return {name: torch.tensor(entries, dtype=torch.int64, device=device) for name, entries in lists.items()}


class PermutePooledEmbeddings:
    """Makes feature i of its result the feature `permute[i]` of its input, whose widths are `embs_dims`."""

    _offset_dim_list: Tensor
    _permute: Tensor
    _inv_offset_dim_list: Tensor
    _inv_permute: Tensor

    def __init__(
        self, embs_dims: Sequence[int], permute: Sequence[int], device: torch.device | None = None
    ) -> None:
        vars(self).update(_lists(embs_dims, permute, device))

    def __call__(self, pooled_embs: Tensor) -> Tensor:
        permuted: Tensor = torch.ops.fbgemm.permute_pooled_embs_auto_grad(
            pooled_embs, self._offset_dim_list, self._permute, self._inv_offset_dim_list, self._inv_permute
        )
        return permuted


class PermutePooledEmbeddingsSplit(nn.Module):
    """PermutePooledEmbeddings as a module, with its lists as buffers."""

    def __init__(
        self, embs_dims: Sequence[int], permute: Sequence[int], device: torch.device | None = None
    ) -> None:
        super().__init__()
        for name, entries in _lists(embs_dims, permute, device).items():
            self.register_buffer(name, entries)

    def forward(self, pooled_embs: Tensor) -> Tensor:
        permuted: Tensor = torch.ops.fbgemm.permute_pooled_embs_auto_grad_split(
            pooled_embs, self._offset_dim_list, self._permute, self._inv_offset_dim_list, self._inv_permute
        )
        return permuted
