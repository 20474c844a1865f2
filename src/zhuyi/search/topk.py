"""A faster top-k for long rows on a CPU."""

import torch
from torch import Tensor

_BLOCK = 128
# The extra pass pays only if it leaves out most of the blocks.
_MIN_BLOCKS = 16
_MIN_BLOCKS_PER_RESULT = 8


def topk(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the same as `scores.topk(count)`, for scores `[rows, columns]`.

    That is slow on a CPU, so it is given only the `count` blocks with the highest maxima, which hold all the winners.
    """
    blocks = scores.shape[1] // _BLOCK
    if not scores.is_cpu or blocks < _MIN_BLOCKS + _MIN_BLOCKS_PER_RESULT * count:
        return scores.topk(min(count, scores.shape[1]))
    best_blocks = scores[:, : blocks * _BLOCK].unflatten(1, (blocks, _BLOCK)).amax(2).topk(count).indices
    remainder = torch.arange(blocks * _BLOCK, scores.shape[1]).expand(len(scores), -1)
    columns = torch.cat([(best_blocks[..., None] * _BLOCK + torch.arange(_BLOCK)).flatten(1), remainder], 1)
    values, chosen = scores.gather(1, columns).topk(count)
    return values, columns.gather(1, chosen)
