"""`Attention`: `attend` with learnt projections and heads."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor, nn

from zhuyi.attention.cache import KeyValueCache
from zhuyi.attention.functional import DOT_SCORES, attend
from zhuyi.attention.masks import require_boolean
from zhuyi.attention.recording import Caller, ablated_heads, current_recorder
from zhuyi.attention.scores import AdditiveScore, BilinearScore, Score
from zhuyi.attention.weighting import check_weighting
from zhuyi.errors import InputError, unknown_choice
from zhuyi.runtime.linear import Linear, fused_linear

_Transform = Callable[[Tensor], Tensor]
_PROJECTIONS = ("query", "key", "value", "output")
_QK_NORM_EPSILON = 1e-6


class Attention(nn.Module):
    """Self- or cross-attention with any number of heads.

    Args:
        width: features of the queries, and of the output.
        heads: how many attentions run side by side.
        key_width: features of the keys; by default `width`.
        value_width: features of the values; by default `key_width`.
        head_width: features of one head; by default `width / heads`.
        key_value_heads: fewer heads for the keys and values, for grouped-query or multi-query attention.
        score: "scaled_dot", "dot", "additive", "bilinear", or a callable from queries and keys
            `[..., heads, length, head_width]` to scores `[..., heads, queries, keys]`.
        scale, weighting, top_k: as in `attend`. Outside training, "sample" is "argmax".
        dropout: the share of weights to drop in training.
        bias: whether the projections have biases.
        qk_norm: RMS-normalise each head's queries and keys.
        projections: which of "query", "key", "value" and "output" are learnt; by default all. What is
            not projected is shared out among the heads as it is. Bahdanau's attention has the first two.
    """

    def __init__(
        self,
        width: int,
        heads: int = 1,
        *,
        key_width: int | None = None,
        value_width: int | None = None,
        head_width: int | None = None,
        key_value_heads: int | None = None,
        score: str | Score = "scaled_dot",
        scale: float | None = None,
        weighting: str = "soft",
        top_k: int | None = None,
        dropout: float = 0.0,
        bias: bool = True,
        qk_norm: bool = False,
        projections: Collection[str] = _PROJECTIONS,
    ) -> None:
        super().__init__()
        if heads < 1 or (head_width is None and width % heads):
            raise InputError(f"A width of {width} does not divide into {heads} heads. Give head_width.")
        shared = heads if key_value_heads is None else key_value_heads
        if shared < 1 or heads % shared or (shared < heads and not {"key", "value"} <= set(projections)):
            raise InputError(f"key_value_heads={shared} must divide the {heads} heads, and needs both projections.")
        check_weighting(weighting, top_k)
        key_width = key_width or width
        head_width = head_width or width // heads
        self.heads = heads
        self.key_value_heads = shared
        self.scale = scale
        self.dropout = dropout
        self.weighting = weighting
        self.top_k = top_k
        value_width = value_width or key_width
        inner = heads * head_width
        mixed = inner if "value" in projections else value_width
        _check_projections(projections, heads, inner, {"query": width, "key": key_width}, mixed)

        def projection(name: str, inputs: int, outputs: int) -> nn.Module:
            return Linear(inputs, outputs, bias) if name in projections else nn.Identity()

        self.query = projection("query", width, inner)
        self.key = projection("key", key_width, shared * head_width)
        self.value = projection("value", value_width, shared * head_width)
        self.output = projection("output", mixed, width)
        self.query_norm = nn.RMSNorm(head_width, _QK_NORM_EPSILON) if qk_norm else None
        self.key_norm = nn.RMSNorm(head_width, _QK_NORM_EPSILON) if qk_norm else None
        self.score = _build_score(score, head_width, heads)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        causal: bool = False,
        bias: Tensor | None = None,
        cache: KeyValueCache | None = None,
        rotate: Callable[[Tensor], Tensor] | None = None,
        return_weights: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Attend from `query` to `key` and `value`.

        Args:
            query: `[batch, queries, width]`. The batch axis may be left out throughout.
            key: `[batch, keys, key_width]`; by default the queries, which is self-attention.
            value: `[batch, keys, value_width]`; by default the keys.
            mask: `[queries, keys]`, `[batch, queries, keys]` or `[batch, heads, queries, keys]`.
            key_mask: `[batch, keys]`, False at padding. Both masks count cached keys too.
            causal: hide later positions.
            bias: added to the scores; broadcasts to `[batch, heads, queries, keys]`.
            cache: the keys and values of earlier calls, to which this call adds its own; or
                those from `remember`, in place of `key` and `value`.
            rotate: applied to this call's queries and keys `[batch, length, heads, head_width]`,
                as RoPE is.
            return_weights: also return every head's weights, `[batch, heads, queries, keys]`.

        Returns:
            `[batch, queries, width]`, and the weights if asked for. With no output projection, the last
            axis is as wide as the values.
        """
        require_boolean(mask)
        require_boolean(key_mask)
        if mask is not None and mask.ndim == query.ndim:
            mask = mask.unsqueeze(-3)
        if key_mask is not None:
            key_mask = key_mask[..., None, None, :]
            mask = key_mask if mask is None else mask & key_mask

        stepping = cache is not None and not cache.fixed
        cache = KeyValueCache() if cache is None else cache
        if cache.fixed and (key is not None or value is not None):
            raise InputError("A cache from remember() holds the keys and values already: pass neither.")
        if key is None and value is None and not cache.fixed:
            queries, *projected = fused_linear(query, self.query, self.key, self.value)
        else:
            queries = self.query(query)
            projected = [] if cache.fixed else self._projected(query if key is None else key, value)
        if projected:
            self._extend(cache, projected, rotate)
        if recorder := current_recorder():
            cross = cache.fixed or not (key is None or torch.equal(key, query))
            recorder.caller = Caller(self, query, cross, stepping)
        result = attend(  # type: ignore[call-overload, misc]
            _split_heads(queries, self.heads, self.query_norm, rotate),
            self._repeat_kv(cache.keys),
            self._repeat_kv(cache.values),
            mask=mask,
            causal=causal,
            bias=bias,
            score=self.score,
            scale=self.scale,
            weighting="argmax" if self.weighting == "sample" and not self.training else self.weighting,
            top_k=self.top_k,
            dropout=self.dropout if self.training else 0.0,
            return_weights=return_weights,
        )
        mixed, weights = result if return_weights else (result, None)
        if ablated := ablated_heads(self):
            heads = torch.tensor(list(ablated), device=mixed.device)
            mixed = mixed.index_fill(-3, heads, 0)
            if weights is not None:
                weights = weights.index_fill(-3, heads, 0)
        output = self.output(mixed.transpose(-3, -2).flatten(-2))
        return output if weights is None else (output, weights)

    def remember(self, key: Tensor, value: Tensor | None = None) -> KeyValueCache:
        """Project a source `[batch, keys, key_width]` once, for any number of calls with `cache=`."""
        cache = KeyValueCache()
        self._extend(cache, self._projected(key, value), None)
        cache.fixed = True
        return cache

    def _projected(self, key: Tensor, value: Tensor | None) -> list[Tensor]:
        return [*fused_linear(key, self.key, self.value)] if value is None else [self.key(key), self.value(value)]

    def _extend(self, cache: KeyValueCache, projected: list[Tensor], rotate: _Transform | None) -> None:
        keys, values = projected
        heads = self.key_value_heads
        cache.append(_split_heads(keys, heads, self.key_norm, rotate), _split_heads(values, heads))

    def _repeat_kv(self, shared: Tensor) -> Tensor:
        group = self.heads // self.key_value_heads
        return shared if group == 1 else shared.repeat_interleave(group, -3)

    def extra_repr(self) -> str:
        score = f", score={self.score!r}" if isinstance(self.score, str) else ""
        return f"heads={self.heads}{score}, weighting={self.weighting!r}"


def _split_heads(projected: Tensor, count: int, *transforms: _Transform | None) -> Tensor:
    """Reshape `[..., length, count * head_width]` to `[..., count, length, head_width]`, after any transforms."""
    heads = torch.unflatten(projected, -1, (count, -1))
    for transform in transforms:
        if transform is not None:
            heads = transform(heads)
    return heads.transpose(-3, -2)


def _check_projections(names: Collection[str], heads: int, inner: int, widths: dict[str, int], mixed: int) -> None:
    for name in [names] if isinstance(names, str) else names:
        if name not in _PROJECTIONS:
            raise unknown_choice("projection", name, _PROJECTIONS)
    for name, width in widths.items():
        if name not in names and width != inner:
            raise InputError(f"With no {name} projection, a {name} needs {inner} features for its heads, not {width}.")
    if mixed % heads:
        raise InputError(f"With no value projection, {mixed} features do not divide into {heads} heads.")


def _build_score(score: str | Score, head_width: int, heads: int) -> str | Score:
    if score == "additive":
        return AdditiveScore(head_width, heads=heads, project=False)
    if score == "bilinear":
        return BilinearScore(head_width, heads=heads)
    if isinstance(score, str) and score not in DOT_SCORES:
        raise unknown_choice("score", score, [*DOT_SCORES, "additive", "bilinear"])
    return score
