"""Keys and values kept between calls. The caller owns them, so a model holds nothing of a request."""

import torch
from torch import Tensor


class KeyValueCache:
    """Projected keys and values, `[batch, heads, length, features]`.

    An empty one, passed to `Attention` call after call, grows by each call's keys and values.
    `Attention.remember` makes a fixed one, for a source that every step attends to.
    """

    def __init__(self) -> None:
        self._stores: list[Tensor] = []
        self._length = 0
        self.fixed = False

    def __len__(self) -> int:
        return self._length

    @property
    def keys(self) -> Tensor:
        return self._filled(self._stores[0])

    @property
    def values(self) -> Tensor:
        return self._filled(self._stores[1])

    def _filled(self, store: Tensor) -> Tensor:
        # Backward would copy the gradient of even a whole slice, at every step.
        return store if store.shape[-2] == self._length else store[..., : self._length, :]

    def append(self, keys: Tensor, values: Tensor) -> None:
        start, end = self._length, self._length + keys.shape[-2]
        if not self._stores:
            self._stores = [keys, values]
        elif torch.is_grad_enabled():  # Writing in place would spoil what backward needs.
            self._stores = [torch.cat([self.keys, keys], -2), torch.cat([self.values, values], -2)]
        else:
            if end > self._stores[0].shape[-2]:
                self._stores = [_with_room(old, end + max(8, end // 4)) for old in (self.keys, self.values)]
            self._stores[0][..., start:end, :] = keys
            self._stores[1][..., start:end, :] = values
        self._length = end

    def select(self, rows: Tensor) -> None:
        """Keep these rows of the batch, in this order. A row may repeat, as in beam search."""
        self._stores = [store.index_select(0, rows) for store in self._stores]


class StaticCache(KeyValueCache):
    """A cache at fixed addresses, for a CUDA graph. It takes one position a call; the caller masks the empty slots."""

    def __init__(self, keys: Tensor, values: Tensor, cursor: Tensor) -> None:
        """`cursor` `[1]` is the slot to write to, which the caller advances."""
        super().__init__()
        self._stores, self._length, self._cursor = [keys, values], keys.shape[-2], cursor

    def append(self, keys: Tensor, values: Tensor) -> None:
        self._stores[0].index_copy_(-2, self._cursor, keys)
        self._stores[1].index_copy_(-2, self._cursor, values)


def _with_room(old: Tensor, length: int) -> Tensor:
    store = old.new_empty(*old.shape[:-2], length, old.shape[-1])
    store[..., : old.shape[-2], :] = old
    return store
