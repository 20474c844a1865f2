"""From scores to weights: soft, or hard with a straight-through gradient."""

import torch
from torch import Tensor

from zhuyi.errors import InputError, unknown_choice
from zhuyi.runtime.rng import current_generator

WEIGHTINGS = ("soft", "argmax", "sample", "top_k")


def check_weighting(weighting: str, top_k: int | None) -> None:
    if weighting not in WEIGHTINGS:
        raise unknown_choice("weighting", weighting, WEIGHTINGS)
    if weighting == "top_k" and (top_k is None or top_k < 1):
        raise InputError("weighting='top_k' needs top_k, the number of keys to keep: 1 or more.")
    if weighting != "top_k" and top_k is not None:
        raise InputError(f"top_k applies to weighting='top_k', not to {weighting!r}.")


def masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Softmax over the last axis. A query that may see nothing gets zeros, not NaN."""
    if mask is None:
        return scores.softmax(-1)
    return torch.where(mask, scores, torch.finfo(scores.dtype).min).softmax(-1) * mask


def weigh(scores: Tensor, mask: Tensor | None, weighting: str, top_k: int | None) -> Tensor:
    """Turn scores `[..., queries, keys]` into attention weights of that shape."""
    soft = masked_softmax(scores, mask)
    if weighting == "soft":
        return soft
    with torch.no_grad():
        rank = soft
        if weighting == "sample":
            # The largest weight / Exp(1) is a draw from the weights, and needs no care for empty rows.
            noise = torch.empty_like(soft, dtype=torch.float32).exponential_(generator=current_generator())
            rank = soft / noise.clamp_min_(1e-30)
        chosen = rank.topk(min(top_k or 1, rank.shape[-1])).indices
        hard = torch.zeros_like(soft).scatter_(-1, chosen, soft.gather(-1, chosen))
        hard /= hard.sum(-1, keepdim=True).clamp_min(torch.finfo(hard.dtype).tiny)
    return hard + (soft - soft.detach())
