"""torch.nn.MultiheadAttention with quantized projections. The attention itself stays in float."""

# mypy: disable-error-code=no-untyped-call

import torch
from torch import Tensor, fx, nn
from torch.jit import is_scripting, is_tracing  # type: ignore[attr-defined]
from torch.nn import functional

from kern.torch._stand_in import Composite, MakeLinear, as_fx_node

_PROJECTIONS = "q_proj", "k_proj", "v_proj"


class QuantizedMultiheadAttention(Composite):
    """Is called as the float layer is. Its own code never reads a weight, so none is ever expanded."""

    __constants__ = ("batch_first",)

    def __init__(self, layer: nn.MultiheadAttention, linear: MakeLinear) -> None:
        parts = {f"{name}_weight": [f"{name}.weight"] for name in _PROJECTIONS}
        if layer._qkv_same_embed_dim:
            parts = {"in_proj_weight": [f"{name}.weight" for name in _PROJECTIONS]} | parts
            weights = list(layer.in_proj_weight.chunk(3))
        else:
            weights = [layer.q_proj_weight, layer.k_proj_weight, layer.v_proj_weight]
        biases: list[Tensor | None] = [None] * 3
        if layer.in_proj_bias is not None:
            parts["in_proj_bias"] = [f"{name}.bias" for name in _PROJECTIONS]
            biases = list(layer.in_proj_bias.chunk(3))
        super().__init__(parts, weights[0])
        self.embed_dim, self.kdim, self.vdim = layer.embed_dim, layer.kdim, layer.vdim
        self.num_heads, self.head_dim = layer.num_heads, layer.head_dim
        self.dropout, self.batch_first = float(layer.dropout), layer.batch_first
        self.add_zero_attn = layer.add_zero_attn
        self._qkv_same_embed_dim = (
            False  # which keeps any encoder layer that gets this one off its fused kernel
        )
        self.q_proj, self.k_proj, self.v_proj = map(linear, weights, biases)
        self.out_proj = linear(layer.out_proj.weight, layer.out_proj.bias)
        self.bias_k, self.bias_v = _copied(layer.bias_k), _copied(layer.bias_v)
        for absent in {"in_proj_weight", "in_proj_bias"} - set(parts):
            setattr(self, absent, None)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        if not is_scripting():
            if isinstance(query, fx.Proxy):
                options = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
                return as_fx_node(self, query, key, value, *options)
            if query.is_nested or key.is_nested or value.is_nested:
                is_masked = key_padding_mask is not None or attn_mask is not None or is_causal
                if query is not key or key is not value or is_masked or not self.batch_first:
                    raise ValueError("nested tensors need self-attention with batch_first, and take no mask")
                return self._attend_nested(query, need_weights, average_attn_weights)
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal is a hint that attn_mask is causal, and needs attn_mask")
        if not is_tracing():
            self._check_shapes(query, key, value, key_padding_mask, attn_mask)

        q, k, v = (
            self._heads(self.q_proj(query)),
            self._heads(self.k_proj(key)),
            self._heads(self.v_proj(value)),
        )
        is_causal = is_causal and key_padding_mask is None and not need_weights
        keys, bias_k, bias_v = k.size(2), self.bias_k, self.bias_v
        if bias_k is not None and bias_v is not None:
            k, v = _with_one_more(k, self._heads(bias_k)), _with_one_more(v, self._heads(bias_v))
        if self.add_zero_attn:
            k, v = functional.pad(k, (0, 0, 0, 1)), functional.pad(v, (0, 0, 0, 1))
        mask = None if is_causal else self._merged(attn_mask, key_padding_mask, q)
        if mask is not None and (bias_k is not None or self.add_zero_attn):
            mask = functional.pad(mask, (0, k.size(2) - keys))

        dropout = self.dropout if self.training else 0.0
        weights: Tensor | None = None
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.transpose(2, 3)
            shares = functional.dropout((scores if mask is None else scores + mask).softmax(3), dropout)
            attended = shares @ v
            shares = shares.mean(1) if average_attn_weights else shares
            weights = shares if query.dim() == 3 else shares[0]
        else:
            attended = functional.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal)

        if query.dim() == 2:
            attended = attended[0].transpose(0, 1)
        else:
            attended = attended.transpose(1, 2) if self.batch_first else attended.permute(2, 0, 1, 3)
        return self.out_proj(attended.flatten(-2)), weights

    def extra_repr(self) -> str:
        return f"embed_dim={self.embed_dim}, num_heads={self.num_heads}, batch_first={self.batch_first}"

    def _heads(self, x: Tensor) -> Tensor:
        """Views a projection as [batch, head, position, element]."""
        x = x.unflatten(-1, (self.num_heads, self.head_dim))
        if x.dim() == 3:
            return x.transpose(0, 1)[None]
        return x.transpose(1, 2) if self.batch_first else x.permute(1, 2, 0, 3)

    def _merged(self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, q: Tensor) -> Tensor | None:
        """What the masks add to scores of [batch, head, query, key]."""
        mask: Tensor | None = None
        if attn_mask is not None:
            mask = _additive("attn_mask", attn_mask, q)
            mask = mask.unflatten(0, (-1, self.num_heads)) if mask.dim() == 3 else mask
        if key_padding_mask is not None:
            padding = _additive("key_padding_mask", key_padding_mask, q)
            padding = (padding if padding.dim() == 2 else padding[None])[:, None, None]
            mask = padding if mask is None else mask + padding
        return mask

    def _check_shapes(
        self, query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None, attn_mask: Tensor | None
    ) -> None:
        """Refuses what would otherwise be broadcast."""
        if query.dim() not in (2, 3) or key.dim() != query.dim() or value.dim() != query.dim():
            raise AssertionError("query, key and value must all have 3 dimensions, or all 2")
        if query.size(-1) != self.embed_dim or key.size(-1) != self.kdim or value.size(-1) != self.vdim:
            raise AssertionError(
                f"query, key and value must be {self.embed_dim}, {self.kdim} and {self.vdim} wide"
            )
        if key.shape[:-1] != value.shape[:-1]:
            raise AssertionError(f"key has the shape {key.shape}, but value has {value.shape}")
        is_batched = query.dim() == 3
        along = 1 if is_batched and self.batch_first else 0
        batch = query.size(1 - along) if is_batched else 1
        queries, keys = query.size(along), key.size(along)
        if is_batched and key.size(1 - along) != batch:
            raise RuntimeError(f"query has a batch of {batch}, but key has {key.size(1 - along)}")
        if padding is not None:
            expected = [batch, keys] if is_batched else [keys]
            if list(padding.shape) != expected:
                raise AssertionError(f"key_padding_mask must have the shape {expected}, not {padding.shape}")
        if attn_mask is not None:
            expected = [queries, keys] if attn_mask.dim() == 2 else [batch * self.num_heads, queries, keys]
            if list(attn_mask.shape) != expected:
                raise RuntimeError(f"attn_mask must have the shape {expected}, not {attn_mask.shape}")

    def _attend_nested(self, x: Tensor, need_weights: bool, average: bool) -> tuple[Tensor, Tensor | None]:
        lengths = [len(sequence) for sequence in x.unbind()]
        padded = torch.nested.to_padded_tensor(x, 0.0)
        is_padding = (
            torch.arange(padded.size(1), device=x.device) >= torch.tensor(lengths, device=x.device)[:, None]
        )
        output, weights = self.forward(padded, padded, padded, is_padding, need_weights, None, average)
        if weights is not None:
            weights = weights.masked_fill(
                is_padding[:, :, None] if average else is_padding[:, None, :, None], 0
            )
        if x.layout == torch.jagged:
            return torch.nested.nested_tensor_from_jagged(output[~is_padding], x.offsets()), weights  # type: ignore[attr-defined]
        sequences = [sequence[:length] for sequence, length in zip(output, lengths, strict=True)]
        return torch.nested.as_nested_tensor(sequences), weights


def _copied(bias: Tensor | None) -> nn.Parameter | None:
    return None if bias is None else nn.Parameter(bias.detach().clone(), bias.requires_grad)


def _additive(name: str, mask: Tensor, like: Tensor) -> Tensor:
    if mask.is_floating_point():
        return mask.to(like.dtype)
    if mask.dtype != torch.bool:
        raise AssertionError(f"{name} must be of bool or a float type")
    return torch.zeros_like(mask, dtype=like.dtype).masked_fill_(mask, float("-inf"))


def _with_one_more(keys: Tensor, last: Tensor) -> Tensor:
    return torch.cat([keys, last.to(keys.dtype).expand(keys.size(0), -1, -1, -1)], 2)
