"""The KV cache: keys and values kept between calls. The caller owns it, so a model holds nothing of a request."""

import torch
from torch import Tensor


class KeyValueCache:
    """Projected keys and values, `[batch, heads, length, features]`.

    An empty one, passed to `Attention` call after call, grows by each call's keys and values.
    `Attention.remember` makes a fixed one, for a source that every step attends to.
    """

    def __init__(self) -> None:
        self._buffers: list[Tensor] = []
        self._length = 0
        self.fixed = False

    def __len__(self) -> int:
        return self._length

    @property
    def keys(self) -> Tensor:
        return self._filled(self._buffers[0])

    @property
    def values(self) -> Tensor:
        return self._filled(self._buffers[1])

    def _filled(self, buffer: Tensor) -> Tensor:
        # Backward would copy the gradient of even a whole slice, at every step.
        return buffer if buffer.shape[-2] == self._length else buffer[..., : self._length, :]

    def append(self, keys: Tensor, values: Tensor) -> None:
        """Add keys and values at the end. Without gradients the buffers grow ahead, so that most calls copy little."""
        start, end = self._length, self._length + keys.shape[-2]
        if not self._buffers:
            self._buffers = [keys, values]
        elif torch.is_grad_enabled():  # Writing in place would spoil what backward needs.
            self._buffers = [torch.cat([self.keys, keys], -2), torch.cat([self.values, values], -2)]
        else:
            if end > self._buffers[0].shape[-2]:
                self._buffers = [_enlarged(old, end + max(8, end // 4)) for old in (self.keys, self.values)]
            self._buffers[0][..., start:end, :] = keys
            self._buffers[1][..., start:end, :] = values
        self._length = end

    def select(self, rows: Tensor) -> None:
        """Reorder the cache: keep these rows of the batch, in this order. A row may repeat, as in beam search."""
        self._buffers = [buffer.index_select(0, rows) for buffer in self._buffers]


class StaticCache(KeyValueCache):
    """A cache at fixed addresses, for a CUDA graph. It takes one position a call; the caller masks the empty slots."""

    def __init__(self, keys: Tensor, values: Tensor, cursor: Tensor) -> None:
        """`cursor` `[1]` is the slot to write to, which the caller advances."""
        super().__init__()
        self._buffers, self._length, self._cursor = [keys, values], keys.shape[-2], cursor

    def append(self, keys: Tensor, values: Tensor) -> None:
        self._buffers[0].index_copy_(-2, self._cursor, keys)
        self._buffers[1].index_copy_(-2, self._cursor, values)


def _enlarged(old: Tensor, length: int) -> Tensor:
    buffer = old.new_empty(*old.shape[:-2], length, old.shape[-1])
    buffer[..., : old.shape[-2], :] = old
    return buffer
