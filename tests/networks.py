"""Small random models of every architecture, for the equalities that all of them must hold."""

import torch

from zhuyi.config import sizing
from zhuyi.config.budget import Budget
from zhuyi.data.tokenizer import END, START
from zhuyi.models.encoder_decoder import EncoderDecoder, Padded

VARIANTS = {name: preset for name, preset in sizing.PRESETS.items() if name != "transformer-big"}
VARIANTS["switched"] = sizing.PRESETS["transformer"] | {"qk_norm": True, "activation": "gelu", "bias": True}
_SMALL = {"width": 16, "heads": 2, "encoder_layers": 2, "decoder_layers": 2, "feed_forward": 24}
_SMALL |= {"dropout": 0, "token_dropout": 0, "source_vocabulary": 1, "target_vocabulary": 1}


def small_settings(variant, **changes):
    data, budget = sizing.Data(1000, 1000, 12), Budget(unit="steps", amount=100)
    return sizing.plan(VARIANTS[variant] | _SMALL | changes, data, budget, sizing.Machine(1, False)).settings


def random_network(variant, vocabulary=12, seed=0):
    """Every weight is perturbed: norms, biases and zeroed branches as they start would hide faults."""
    module = EncoderDecoder(small_settings(variant).architecture, vocabulary, vocabulary)
    module.initialise(seed, torch.ones(vocabulary))
    generator = torch.Generator().manual_seed(seed)
    for parameter in module.parameters():
        parameter.data += 0.15 * torch.randn(parameter.shape, generator=generator)
    return module.eval()


def padded(rows, filler=5):
    """The padding is an ordinary token, so that only the lengths can hide it."""
    longest = max(map(len, rows))
    return Padded(torch.tensor([r + [filler] * (longest - len(r)) for r in rows]), torch.tensor([len(r) for r in rows]))


SOURCES = [[4, 5, 4, 3, END], [5, END], [3, 3, 4, 5, 5, 4, 0, END]]
TARGETS = [[START, 5, 4, END], [START, 3, 4, 4, 5, 3, END], [START, END]]
