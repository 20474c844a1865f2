"""Attribution from one pass's attention: its plain weights, weighted by the norms of the values, or rolled out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zhuyi.analysis.outputs import query_positions
from zhuyi.analysis.probe import Outputs, Probe
from zhuyi.attention import Attention
from zhuyi.attention.recording import Call
from zhuyi.config.options import Method
from zhuyi.views.attention_maps import Floats

_TINY = 1e-30


def reading_kind(probe: Probe) -> str:
    """Return the kind of attention through which the outputs read the source."""
    attentions = probe.module.attentions()
    return next(kind for kind in ("cross", "decoder", "encoder") if kind in attentions)


def attribute_by_attention(probe: Probe, outputs: Outputs, method: Method) -> Floats:
    """Return `[layers, outputs, source positions]`, whose rows sum to 1, for the layers of the `reading_kind`."""
    attentions = probe.module.attentions()
    kind = reading_kind(probe)
    if method == "rollout":
        calls = probe.record_attention(outputs.replay, [module for stack in attentions.values() for module in stack])
        means = {name: [_mean_weights(calls[module]) for module in stack] for name, stack in attentions.items()}
        maps = _rollout(means, kind)
    else:
        calls = probe.record_attention(outputs.replay, attentions[kind])
        weigh = _weighted_norms if method == "norms" else _mean_weights
        maps = [weigh(calls[module]) for module in attentions[kind]]
    config = probe.module.config
    if config.head == "sequence" and config.pooling == "summary":  # The head reads the mean of all states.
        return shares(np.stack(maps).mean(1, keepdims=True))
    return shares(np.stack(maps)[:, list(query_positions(probe, outputs))])


def shares(values: Floats) -> Floats:
    """Scale each row to sum to 1. A row of zeros, as when all heads are ablated, stays so."""
    return values / np.maximum(values.sum(-1, keepdims=True), _TINY)


def _mean_weights(call: Call) -> Floats:
    """Return `[queries, keys]`: the mean over the heads that are not ablated."""
    return shares(call.arrays["weights"][0].sum(0))


@torch.inference_mode()
def _weighted_norms(call: Call) -> Floats:
    """Return `[queries, keys]`: the norm of the vector that each key adds to each query (Kobayashi et al., 2020).

    That vector is the sum, over heads, of the weight times the value after the output projection.
    """
    attention = call.layer
    assert isinstance(attention, Attention)
    weights = torch.from_numpy(call.arrays["weights"][0])  # [heads, queries, keys]
    values = torch.from_numpy(call.arrays["values"][0])  # [heads, keys, head width]
    if (parameter := next(attention.output.parameters(), None)) is not None:
        values = values.to(parameter.device)

    # Project each head's values with zeros for all other heads, and take the projection's bias off again.
    alone = torch.einsum("hkf,hg->khgf", values, torch.eye(len(values)).to(values)).flatten(2)
    projected = attention.output(alone) - attention.output(torch.zeros_like(alone[:1, :1]))  # [keys, heads, width]
    # The squared norm of a weighted sum needs only its terms' dot products, so no [queries, keys, width] is made.
    products = (projected.float() @ projected.float().mT).cpu()
    by_key = weights.permute(2, 1, 0)  # [keys, queries, heads]
    squares = (by_key @ products * by_key).sum(-1)
    return squares.clamp_min(0).sqrt().T.numpy()


def _rollout(weights: dict[str, list[Floats]], kind: str) -> list[Floats]:
    """Return, after each layer of a kind, how much of each query's state stems from each source position.

    This is attention rollout (Abnar and Zuidema, 2020): a layer mixes the states by its mean weights, and the residual
    connection keeps half of each as it was. Cross-attention mixes in the encoder's rollout in the same way.
    """
    if kind != "cross":
        return _self_attention_rollout(weights[kind])
    if "encoder" in weights:
        encoder = _self_attention_rollout(weights["encoder"])[-1]
        cross_weights = [cross @ encoder for cross in weights["cross"]]
    else:
        cross_weights = weights["cross"]
    if "decoder" not in weights:  # Pooling, or a recurrent decoder.
        return cross_weights

    flows = []
    flow: NDArray[Any] = np.zeros_like(cross_weights[0])  # The decoder's own inputs hold nothing of the source.
    for self_attention, cross in zip(weights["decoder"], cross_weights, strict=True):
        flow = (flow + self_attention @ flow) / 2
        flow = (flow + cross) / 2
        flows.append(flow)
    return flows


def _self_attention_rollout(layers: Sequence[Floats]) -> list[Floats]:
    flows = []
    flow: NDArray[Any] = np.eye(len(layers[0]), dtype=np.float32)
    for weights in layers:
        flow = (flow + weights @ flow) / 2
        flows.append(flow)
    return flows
