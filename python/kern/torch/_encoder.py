"""nn.TransformerEncoder and its layers, without the fused kernels that would read float weights."""

import torch
from torch import Tensor, fx, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]

from kern.torch._linear import QuantizedLinear
from kern.torch._stand_in import as_fx_node, rebased


def avoid_fused_kernels(model: nn.Module) -> None:
    """Changes the class of each encoder, and of each encoder's layer, that has a converted layer inside."""
    for module in model.modules():
        for usual, ours in (
            (nn.TransformerEncoderLayer, QuantizedEncoderLayer),
            (nn.TransformerEncoder, QuantizedEncoder),
        ):
            is_usual = isinstance(module, usual) and not isinstance(module, ours)
            if is_usual and any(isinstance(inner, QuantizedLinear) for inner in module.modules()):
                module.__class__ = rebased(type(module), ours)  # type: ignore[arg-type]


class QuantizedEncoderLayer(nn.TransformerEncoderLayer):
    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        if not is_scripting():
            if isinstance(src, fx.Proxy):
                return as_fx_node(self, src, src_mask, src_key_padding_mask, is_causal)
        if self.norm_first:
            x = src + self._sa_block(self.norm1(src), src_mask, src_key_padding_mask, is_causal)
            return x + self._ff_block(self.norm2(x))
        x = self.norm1(src + self._sa_block(src, src_mask, src_key_padding_mask, is_causal))
        result: Tensor = self.norm2(x + self._ff_block(x))
        return result


class QuantizedEncoder(nn.TransformerEncoder):
    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        if not is_scripting():
            if isinstance(src, fx.Proxy):
                return as_fx_node(self, src, mask, src_key_padding_mask, is_causal)
        x, hint = src, False if is_causal is None else is_causal
        for layer in self.layers:
            x = layer(x, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=hint)
        if src_key_padding_mask is not None and mask is None and self._would_drop_padding(x):
            is_padding = src_key_padding_mask != 0
            is_at_the_ends = (is_padding[:, :-1] <= is_padding[:, 1:]).all()
            x = x.masked_fill((is_padding & is_at_the_ends)[:, :, None], 0)
        return x if self.norm is None else self.norm(x)

    def _would_drop_padding(self, x: Tensor) -> bool:
        """Whether the float encoder would serve a nested tensor, which leaves zeros where the padding was."""
        is_serving = not self.layers[0].training and not x.requires_grad and x.dim() == 3
        return is_serving and self.use_nested_tensor and torch.backends.mha.get_fastpath_enabled()
