"""The widths and depths that `autosize` chooses among, and the number of weights in a model."""

import math
from typing import NamedTuple

from zhuyi.config.settings import MEL_BANDS, Architecture


class _Sizes(NamedTuple):
    """The sizes of one kind of model, smallest first. Each column is one size."""

    width: list[int]
    encoder: list[int]
    decoder: list[int]


# fmt: off
_TRANSFORMER = _Sizes(
    width=  [64, 64, 96, 128, 128, 160, 192, 256, 320, 384, 512, 768, 1024],
    encoder=[ 1,  2,  2,   2,   3,   4,   4,   4,   6,   6,   6,   8,   12],
    decoder=[ 1,  1,  1,   2,   2,   2,   2,   3,   3,   3,   4,   4,    6],
)
# A recurrent model gains more from width than from depth.
_RECURRENT = _Sizes(
    width=  [64, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024],
    encoder=[ 1,  1,   1,   1,   1,   1,   1,   2,   2,   3,    4],
    decoder=[ 1,  1,   1,   1,   1,   1,   1,   1,   2,   3,    4],
)
_GNMT = _Sizes(
    width=  [64, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024],
    encoder=[ 2,  2,   2,   2,   3,   3,   4,   4,   4,   6,    8],
    decoder=[ 2,  2,   2,   2,   2,   3,   3,   4,   4,   6,    8],
)
_SPEECH = _Sizes(
    width=  [96, 128, 128, 160, 192, 256, 384, 512],
    encoder=[ 2,   2,   4,   4,   6,   8,  12,  12],
    decoder=[ 1,   1,   2,   2,   2,   3,   4,   6],
)
# Two layers at least: one attention cannot both find the next thing to describe and read it.
_CAPTIONING = _Sizes(
    width=  [96, 128, 192, 256, 384, 512],
    encoder=[ 0,   0,   0,   0,   0,   0],
    decoder=[ 2,   2,   2,   3,   4,   6],
)
# fmt: on

# Encoder-only and decoder-only models, as (width, layers).
_TRANSFORMER_LM = [(64, 2), (96, 2), (128, 3), (128, 4), (160, 4), (192, 4), (256, 6), (384, 6), (512, 8), (768, 12)]
_RECURRENT_LM = [(96, 1), (128, 1), (192, 1), (256, 1), (320, 1), (384, 1), (512, 2), (768, 2), (1024, 3)]
_CLASSIFIER = [(96, 1), (128, 1), (192, 1), (256, 1), (320, 2)]

_GATES = {"rnn": 1, "gru": 3, "lstm": 4}


def candidate_sizes(architecture: Architecture, predicts_labels: bool) -> list[dict[str, int]]:
    """Return the settings of width and depth for this kind of model, smallest first."""
    if architecture.front != "tokens":
        table = _SPEECH if architecture.front == "sound" else _CAPTIONING
        return _encoder_decoder_sizes(table, depth_divisor=2 if architecture.decoder == "recurrent" else 1)
    if "none" in architecture.stacks:
        return _single_stack_sizes(architecture, predicts_labels)
    if architecture.decoder == "transformer":
        return _encoder_decoder_sizes(_TRANSFORMER)
    return _encoder_decoder_sizes(_GNMT if architecture.context_from == "bottom" else _RECURRENT)


def _encoder_decoder_sizes(table: _Sizes, depth_divisor: int = 1) -> list[dict[str, int]]:
    sizes = []
    for width, encoder_layers, decoder_layers in zip(*table, strict=True):
        size = {"width": width, "decoder_layers": math.ceil(decoder_layers / depth_divisor)}
        if encoder_layers:
            size["encoder_layers"] = math.ceil(encoder_layers / depth_divisor)
        sizes.append(size)
    return sizes


def _single_stack_sizes(architecture: Architecture, predicts_labels: bool) -> list[dict[str, int]]:
    if predicts_labels:
        table = _CLASSIFIER
    elif "transformer" in architecture.stacks:
        table = _TRANSFORMER_LM
    else:
        table = _RECURRENT_LM
    depth_keys = {"encoder_layers", "decoder_layers"} - architecture.unused_settings().keys()
    return [{"width": width} | dict.fromkeys(depth_keys, layers) for width, layers in table]


def count_weights(architecture: Architecture, target_vocabulary: int) -> int:
    """Count the weights in matrix products. The output layer is among them, but no embedding that is only looked up."""
    return sum(weights_by_side(architecture, target_vocabulary))


def weights_by_side(architecture: Architecture, target_vocabulary: int) -> tuple[int, int]:
    """Count the weights that each source position is multiplied with, and those for each target token."""
    source = _frontend_weights(architecture) + _encoder_weights(architecture)
    target = _decoder_weights(architecture) + architecture.width * target_vocabulary
    if architecture.attends and architecture.decoder == "transformer":
        # The key and value projections of cross-attention belong to the decoder, but run on the source.
        key_value = architecture.decoder_layers * 2 * architecture.width**2
        return source + key_value, target - key_value
    return source, target


def _frontend_weights(architecture: Architecture) -> int:
    """Count the weights of a front end, each as often as it is used for one position."""
    width = architecture.width
    match architecture.front:
        case "sound":  # Two convolutions of size 3, of which the first runs twice for each position.
            return 2 * 3 * MEL_BANDS * width + 3 * width**2
        case "pixels":  # An estimate for the three convolutions and the linear layer.
            return 18 * width**2
        case "features":
            return architecture.features * width
    return 0


def _encoder_weights(architecture: Architecture) -> int:
    width = architecture.width
    match architecture.encoder:
        case "recurrent":
            inputs = sum(width + width // directions for directions in architecture.layer_directions)
            return _GATES[architecture.cell] * inputs * width
        case "tree":  # An estimate for the mean of a leaf and an inner node.
            return 7 * width**2
        case "plain":
            return 0
    return architecture.encoder_layers * _block_weights(architecture, attentions=1)


def _decoder_weights(architecture: Architecture) -> int:
    width = architecture.width
    has_encoder = architecture.encoder != "none"
    if architecture.decoder == "window":
        return (architecture.window + 1) * 2 * width**2
    if architecture.decoder != "recurrent":
        return architecture.decoder_layers * _block_weights(architecture, attentions=2 if has_encoder else 1)

    square_matrices = sum(_GATES[architecture.cell] * (1 + inputs) for inputs in architecture.layer_inputs)
    has_context = has_encoder and architecture.context_from != "none"
    square_matrices += 2 if has_context else 1  # The layer that joins the state with its context.
    if architecture.attends and architecture.score in ("additive", "bilinear"):
        square_matrices += 1
    return square_matrices * width**2


def _block_weights(architecture: Architecture, attentions: int) -> int:
    """Count the weights of a Transformer block. Each of its attentions has four projections."""
    width = architecture.width
    feed_forward_matrices = 3 if architecture.gated else 2
    return attentions * 4 * width**2 + feed_forward_matrices * width * architecture.feed_forward
