"""Cross-attention to a source whose keys and values are cached."""

from torch import Tensor

from zhuyi.attention import Attention


class CrossAttentionCache:
    """The keys and values of a batch of sources for one layer. All hypotheses of a source share one copy."""

    def __init__(self, attention: Attention, states: Tensor, valid: Tensor) -> None:
        """Project `states` `[sources, source length, width]`, whose padding mask is `valid`."""
        self._attention = attention
        self._cache = attention.remember(states)
        self._valid = valid
        # Decoding is quicker with no mask, but a GPU would have to be waited for to tell that none is needed.
        self._is_padded = states.requires_grad or not (valid.is_cpu and valid.all())

    @property
    def batch_size(self) -> int:
        return len(self._valid)

    def read(self, states: Tensor, return_weights: bool) -> tuple[Tensor, Tensor | None]:
        """Attend from `states` `[hypotheses, length, width]` to their sources, and return the output and weights.

        The output has the shape of `states`. The weights, if asked for, are `[hypotheses, heads, length, source
        length]`.
        """
        queries = states.reshape(len(self._valid), -1, states.shape[-1])  # A source's hypotheses are further queries.
        mask = self._valid if self._is_padded else None
        result = self._attention(queries, key_mask=mask, cache=self._cache, return_weights=return_weights)
        if not return_weights:
            return result.reshape_as(states), None
        weights = result[1].unflatten(2, (-1, states.shape[1])).transpose(1, 2).flatten(0, 1)
        return result[0].reshape_as(states), weights

    def select(self, sources: Tensor) -> None:
        """Keep only these sources, in this order."""
        self._cache.select(sources)
        self._valid = self._valid[sources]

    def move_to_front(self, sources: Tensor) -> None:
        """Select in place: these sources become the first ones, and the shapes stay."""
        for tensor in (self._cache.keys, self._cache.values, self._valid):
            tensor[: len(sources)] = tensor[sources]
