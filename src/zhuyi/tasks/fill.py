"""Candidates for each `[MASK]` in a text."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch

from zhuyi.attention import padding_mask
from zhuyi.config.options import EvaluateOptions, FillOptions
from zhuyi.console import say
from zhuyi.data.batching import EncodedPairs, Indices
from zhuyi.data.example import Example
from zhuyi.errors import InputError
from zhuyi.inference.likelihood import read_texts
from zhuyi.inference.model import LoadedModel
from zhuyi.layers.loss import cross_entropy
from zhuyi.models.base import Padded
from zhuyi.models.encoder_only import EncoderModel
from zhuyi.runtime.rng import current_generator
from zhuyi.tasks.base import LINE_BREAKS, Evaluation, Record, Replay, in_order
from zhuyi.tasks.encoder import EncoderTask
from zhuyi.tokenization.base import SpecialTokens, Tokens
from zhuyi.training.step import Loss
from zhuyi.views.predictions import Prediction

MASK = "[MASK]"
HIDDEN_SHARE = 0.15
# Of the tokens to predict, 80% are masked, 10% are replaced at random and 10% are kept (Devlin et al., 2019).
_MASKED_BELOW = 0.8
_REPLACED_BELOW = 0.9


def mask_of(model: LoadedModel) -> int:
    if model.mask is None:
        raise InputError(f"The tokenizer of {model.name} has no mask token.")
    return model.mask


class Filler(EncoderTask[FillOptions]):
    name, result = "fill", "candidates"

    @classmethod
    def loss(cls, model: LoadedModel, rows: EncodedPairs, batch: Indices, label_smoothing: float) -> Loss:
        """Compute the masked language modelling loss, on tokens drawn anew at each call, one a row at least."""
        module = cast(EncoderModel, model.module)
        tokens, lengths = model.padded(rows.source, batch, SpecialTokens())
        is_text = padding_mask(lengths - len(model.source.frame.after), tokens.shape[1])
        is_text[:, : len(model.source.frame.before)] = False

        rank, action, replacement = torch.rand(3, *tokens.shape, generator=current_generator(), device=tokens.device)
        rank = rank.masked_fill(~is_text, 1)
        is_predicted = is_text & ((rank < HIDDEN_SHARE) | (rank == rank.amin(1, keepdim=True)))
        corrupted = torch.where(action < _REPLACED_BELOW, (replacement * len(model.source)).long(), tokens)
        corrupted = torch.where(action < _MASKED_BELOW, mask_of(model), corrupted)

        states = module.states(Padded(torch.where(is_predicted, corrupted, tokens), lengths))
        targets = tokens[is_predicted]
        objective, reported = cross_entropy(module.head(states[is_predicted]), targets, label_smoothing)
        return Loss(objective, reported, len(targets))

    @property
    def _mask(self) -> int:
        return mask_of(self.model)

    def tokenized(self, text: str) -> Tokens:
        """The space before a mask belongs to the word that it hides."""
        *parts, last = text.split(MASK)
        locate, pieces = self.model.source.locate, []
        for part in parts:
            tokens, locate = locate(part.rstrip()), self.model.source.locate_continued
            pieces += [Tokens(part, tokens.ids, tokens.offsets), Tokens(MASK, [self._mask], [(0, len(MASK))])]
        return Tokens.joined([*pieces, locate(last)])

    def records(self, inputs: Sequence[str], numbers: Sequence[int]) -> list[Record]:
        flags: list[set[str]] = [set() for _ in inputs]
        texts = [self.located(*each) for each in zip(inputs, numbers, flags, strict=True)]
        records = []
        for tokens, found, marks in zip(texts, self._candidates(texts), flags, strict=True):
            marks.update(["no_mask"] * bool(tokens and not found), ["in_pieces"] * bool(self.windows(len(tokens))[1:]))
            text, *rest = tokens.text.split(MASK)
            for [best, *_], part in zip(found, rest, strict=True):
                word = best["text"].removeprefix("##")
                text = (text if word == best["text"] else text.rstrip()) + word + part
            records.append({"text": text, "candidates": found, "flags": in_order(marks)})
        return records

    def _candidates(self, texts: Sequence[Tokens]) -> list[list[list[Record]]]:
        """For each mask of each text, the likeliest first. The other masks stay hidden meanwhile."""
        tokenizer, count = self.model.source, self.options.top_k
        places = [[place for place, id_ in enumerate(tokens.ids) if id_ == self._mask] for tokens in texts]
        found: list[list[list[Record]]] = [[[] for _ in each] for each in places]
        specials = {*getattr(tokenizer, "specials", {}).values()}
        if self.model.profile:  # Nor is a space or a part of a character any candidate.
            specials |= {id_ for id_ in range(len(tokenizer)) if not tokenizer.decode([id_]).strip().strip("\ufffd")}
        for number, which, logits in self.read_at([tokens.ids for tokens in texts], places):
            shares = logits.softmax(-1)[:, : len(tokenizer)]
            shares = shares.index_fill(
                1, torch.tensor([i for i in specials if i < shares.shape[1]], dtype=torch.int64), -1
            )
            best = shares.topk(min(count, shares.shape[1] - len(specials)))
            for index, values, ids in zip(which, best.values.tolist(), best.indices.tolist(), strict=True):
                found[number][index] = [
                    {"text": tokenizer.decode([id_]).strip(), "probability": value}
                    for id_, value in zip(ids, values, strict=True)
                ]
        return found

    def line(self, record: Record) -> str:
        listed = (", ".join(f"{it['text']} {it['probability']:.3f}" for it in each) for each in record["candidates"])
        return LINE_BREAKS.sub(" ", "\t".join([record["text"].replace("\t", " "), *listed])).strip(" ")

    def examples(self, data: Sequence[Any], options: EvaluateOptions) -> list[Example]:
        return read_texts(data, options, say, self.checked)

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        """In each line, the same 15% of the tokens are hidden at every run, and one at least."""
        lines = [line for example in examples for line in example.text("text").split("\n")]
        texts = list(filter(None, self.model.source.encode_all(lines)))
        if not texts:
            raise InputError("There is no text to evaluate on.")
        generator, masked, places = np.random.default_rng(0), [], []
        for ids in texts:
            count = max(1, int(HIDDEN_SHARE * len(ids) + generator.random()))
            places.append(sorted(generator.choice(len(ids), count, replace=False).tolist()))
            hidden = np.array(ids)
            hidden[places[-1]] = self._mask
            masked.append(hidden.tolist())
        loss, right, count = 0.0, 0, sum(map(len, places))
        for number, which, logits in self.read_at(masked, places):
            wanted = torch.tensor([texts[number][places[number][index]] for index in which])
            loss += float(torch.nn.functional.cross_entropy(logits, wanted, reduction="sum"))
            right += int((logits.argmax(-1) == wanted).sum())
        return Evaluation({"loss": loss / count, "accuracy": right / count, "tokens": count, "examples": len(texts)})

    def replay(self, text: str, target: str | None) -> Replay:
        tokens = self.traced(text, target)
        framed = tokens.framed(self.model.source.frame)
        places = [place for place, id_ in enumerate(framed.ids) if id_ == self._mask]
        findings = [
            Prediction.at(best["text"], best["probability"], framed.offsets[place], place)
            for place, [best, *_] in zip(places, self._candidates([tokens])[0], strict=True)
        ]
        return Replay(framed, findings=findings)
