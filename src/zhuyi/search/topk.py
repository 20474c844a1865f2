"""The highest of many scores."""

import torch
from torch import Tensor

_BLOCK = 128


def topk(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `scores.topk(count)` of `[rows, scores]`. That is slow on a CPU, so it gets only the best blocks."""
    blocks = scores.shape[1] // _BLOCK
    if not scores.is_cpu or blocks < 8 * count + 16:
        return scores.topk(min(count, scores.shape[1]))
    best = scores[:, : blocks * _BLOCK].unflatten(1, (blocks, _BLOCK)).amax(2).topk(count).indices
    rest = torch.arange(blocks * _BLOCK, scores.shape[1]).expand(len(scores), -1)
    places = torch.cat([(best[..., None] * _BLOCK + torch.arange(_BLOCK)).flatten(1), rest], 1)
    values, chosen = scores.gather(1, places).topk(count)
    return values, places.gather(1, chosen)
