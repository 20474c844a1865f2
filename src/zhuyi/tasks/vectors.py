"""A model's word vectors: the rows of its embedding, less their mean, which all words share and no meaning has."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from zhuyi.config.errors import InputError
from zhuyi.config.languages import WORDLESS_LETTER
from zhuyi.data.media import Floats
from zhuyi.tasks.loaded import Loaded


class WordVectors:
    def __init__(self, model: Loaded) -> None:
        self._model, self._tokenizer = model, model.source
        if not model.generations:
            model.require_text("words")
        stack = model.module.get_submodule("encoder" if model.module.blueprint.reads_text else "decoder")
        self._table: Floats = stack.get_parameter("embedding.weight").detach().float().cpu().numpy()
        self._ids = self._whole_words()
        if not self._ids:
            raise InputError(f"No token of {model.name} is a word.")
        self.words, rows = list(self._ids), self._table[list(self._ids.values())]
        self._mean = rows.mean(0)
        self.vectors = rows - self._mean

    def _tokens(self, word: str) -> list[int]:
        """As it stands within a sentence, but for a space that is a token of its own."""
        alone, inside = self._tokenizer.encode(word), self._tokenizer.encode(f"a {word}")[self._start :]
        ids = alone if not inside or WORDLESS_LETTER.match(word) else inside
        return [
            id_ for id_, piece in zip(ids, self._tokenizer.pieces(ids), strict=True) if piece not in ("▁", "Ġ")
        ] or ids

    @functools.cached_property
    def _start(self) -> int:
        return len(self._tokenizer.encode("a"))

    def _whole_words(self) -> dict[str, int]:
        """The tokens that are what some word with a letter or digit is cut into."""
        found = {}
        for id_ in range(min(len(self._table), len(self._tokenizer))):
            word = self._tokenizer.decode([id_]).strip()
            if re.fullmatch(r"\S*\w\S*", word) and self._tokens(word) == [id_] and self._knows([id_]):
                found[word] = id_
        return found

    def find(self, word: str) -> Floats | None:
        """That of several tokens is their mean. None if the model lacks the word, or a character of it."""
        ids = self._tokens(word.strip())
        return self._table[ids].mean(0) - self._mean if self._knows(ids) else None

    def _knows(self, ids: list[int]) -> bool:
        is_spelt_out = any(re.fullmatch("<0x..>", piece) for piece in self._tokenizer.pieces(ids))
        return bool(ids) and self._tokenizer.unknown not in ids and not is_spelt_out

    @functools.cached_property
    def _directions(self) -> Floats:
        return unit(self.vectors)

    def nearest(self, vector: Floats, count: int, without: Sequence[str]) -> list[dict[str, object]]:
        """By the cosine. The words asked about are no answer, in any letter case."""
        cosines, asked = self._directions @ unit(vector), {word.strip().casefold() for word in without}
        ranked = np.argsort(-cosines, kind="stable")[: count + 8 * len(asked)].tolist()
        others = [index for index in ranked if self.words[index].casefold() not in asked]
        return [{"text": self.words[index], "similarity": float(cosines[index])} for index in others[:count]]


def unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
