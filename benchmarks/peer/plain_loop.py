"""The training loop that one would write in plain PyTorch: nn.Transformer, autocast to bfloat16 and fused AdamW."""

import itertools
import time

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

PAD, START, END = 0, 1, 2


class Transformer(nn.Module):
    def __init__(self, settings: dict, vocabularies: tuple[int, int]) -> None:
        super().__init__()
        width = settings["width"]
        self.target = nn.Embedding(vocabularies[1], width)
        self.source = self.target if settings["shared_vocabulary"] else nn.Embedding(vocabularies[0], width)
        self.positions = nn.Embedding(settings["max_length"] + 2, width)
        self.dropout = nn.Dropout(settings["dropout"])
        self.layers = nn.Transformer(
            width,
            settings["heads"],
            settings["encoder_layers"],
            settings["decoder_layers"],
            # A gated layer has three matrices, so this one is made as large.
            settings["feed_forward"] * 3 // 2 if settings["gated"] else settings["feed_forward"],
            settings["dropout"],
            batch_first=True,
            norm_first=settings["norm_first"],
        )
        # zhuyi has no dropout within attention or the feed-forward layer, so this loop is spared that work too.
        for layer in (*self.layers.encoder.layers, *self.layers.decoder.layers):
            layer.dropout = nn.Identity()
        for attention in (part for part in self.modules() if isinstance(part, nn.MultiheadAttention)):
            attention.dropout = 0.0

    def embed(self, table: nn.Embedding, tokens: torch.Tensor) -> torch.Tensor:
        return self.dropout(table(tokens) + self.positions.weight[: tokens.shape[1]])

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        states = self.layers(
            self.embed(self.source, source),
            self.embed(self.target, target),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.shape[1], source.device),
            tgt_is_causal=True,
            src_key_padding_mask=source == PAD,
            memory_key_padding_mask=source == PAD,
        )
        return states @ self.target.weight.T


def batches(pairs: list[tuple[list[int], list[int]]], tokens: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Batches of like length, padded beforehand, in which the two sides have at most `tokens` on average."""
    groups, longest = [[]], (0, 0)
    for pair in sorted(pairs, key=lambda pair: (len(pair[1]), len(pair[0]))):
        longest = max(longest[0], len(pair[0])), len(pair[1])
        if (len(groups[-1]) + 1) * (sum(longest) / 2 + 1) > tokens:
            groups.append([])
            longest = len(pair[0]), len(pair[1])
        groups[-1].append(pair)
    padded = [
        (
            pad_sequence([torch.tensor([*source, END]) for source, _ in group], batch_first=True),
            pad_sequence([torch.tensor([START, *target, END]) for _, target in group], batch_first=True),
        )
        for group in groups
    ]
    return [padded[index] for index in np.random.default_rng(0).permutation(len(padded))]


def tokens_a_second(settings: dict, vocabularies: tuple[int, int], pairs: list, steps: int, device: str) -> float:
    """Target tokens a second over the second half of the steps. Each step is a single pass."""
    torch.backends.cuda.enable_cudnn_sdp(False)  # It builds a plan for each new shape, which would slow this loop.
    # A multiple of 64, as anyone who has met a GPU would choose.
    model = Transformer(settings, tuple(size + -size % 64 for size in vocabularies)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    stream = itertools.cycle(batches(pairs, settings["batch_tokens"]))
    for _ in ("warm", "timed"):
        tokens, began = 0, time.perf_counter()
        for source, target in itertools.islice(stream, steps // 2):
            tokens += int((target[:, 1:] != PAD).sum())
            source, target = source.to(device), target.to(device)
            with torch.autocast(device, torch.bfloat16):
                logits = model(source, target[:, :-1]).flatten(0, 1)
                loss = nn.functional.cross_entropy(
                    logits, target[:, 1:].flatten(), ignore_index=PAD, label_smoothing=settings["label_smoothing"]
                )
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        loss.item()
    return tokens / (time.perf_counter() - began)
