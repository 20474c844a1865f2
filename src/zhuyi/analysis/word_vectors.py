"""Static word vectors from a model's embedding matrix, with nearest-neighbour search."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from zhuyi.data.media import Floats
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import WORDLESS_LETTER

_WORD = re.compile(r"\S*\w\S*")
_BYTE_TOKEN = re.compile("<0x..>")
_SPACE_TOKENS = ("▁", "Ġ")
_CONTEXT_WORD = "a"  # It is put before a word to get the tokens that the word has in mid-sentence.
_MAX_CASE_VARIANTS = 8  # The spare neighbours for each excluded word, which may be there in several letter cases.


class WordVectors:
    """The embeddings of the tokens that are whole words.

    Their mean is subtracted, because all words share it and it carries no meaning.
    """

    def __init__(self, model: LoadedModel) -> None:
        if not model.generations:
            model.require_text("words")
        self._tokenizer = model.source
        self._context_length = len(self._tokenizer.encode(_CONTEXT_WORD))
        stack = model.module.get_submodule("encoder" if model.module.config.reads_text else "decoder")
        self._embeddings: Floats = stack.get_parameter("embedding.weight").detach().float().cpu().numpy()

        word_ids = self._whole_word_ids()
        if not word_ids:
            raise InputError(f"No token of {model.name} is a word.")
        word_embeddings = self._embeddings[list(word_ids.values())]
        self._mean = word_embeddings.mean(0)
        self.words = list(word_ids)
        self.vectors = word_embeddings - self._mean

    def find(self, word: str) -> Floats | None:
        """Return a word's vector, which is the mean over its subwords, or None if it is out of vocabulary."""
        ids = self._tokenize(word.strip())
        if not self._in_vocabulary(ids):
            return None
        return self._embeddings[ids].mean(0) - self._mean

    def nearest(self, vector: Floats, count: int, exclude: Sequence[str]) -> list[dict[str, object]]:
        """Return the `count` words of highest cosine similarity, leaving out `exclude` in any letter case."""
        similarities = self._unit_vectors @ unit_length(vector)
        excluded = {word.strip().casefold() for word in exclude}
        candidate_count = count + _MAX_CASE_VARIANTS * len(excluded)
        candidates = np.argsort(-similarities, kind="stable")[:candidate_count].tolist()
        neighbours = [index for index in candidates if self.words[index].casefold() not in excluded]
        return [{"text": self.words[index], "similarity": float(similarities[index])} for index in neighbours[:count]]

    @functools.cached_property
    def _unit_vectors(self) -> Floats:
        return unit_length(self.vectors)

    def _whole_word_ids(self) -> dict[str, int]:
        """Map each word that is tokenized as a single token to that token's id."""
        word_ids = {}
        for token_id in range(min(len(self._embeddings), len(self._tokenizer))):
            word = self._tokenizer.decode([token_id]).strip()
            if _WORD.fullmatch(word) and self._tokenize(word) == [token_id] and self._in_vocabulary([token_id]):
                word_ids[word] = token_id
        return word_ids

    def _tokenize(self, word: str) -> list[int]:
        """Return the ids that a word has in the middle of a sentence, without any token that is only a space."""
        ids = self._tokenizer.encode(f"{_CONTEXT_WORD} {word}")[self._context_length :]
        if not ids or WORDLESS_LETTER.match(word):  # A script without spaces has none before a word either.
            ids = self._tokenizer.encode(word)
        pieces = self._tokenizer.pieces(ids)
        without_spaces = [token_id for token_id, piece in zip(ids, pieces, strict=True) if piece not in _SPACE_TOKENS]
        return without_spaces or ids

    def _in_vocabulary(self, ids: list[int]) -> bool:
        """Return whether there are tokens, and none is the unknown token or a byte fallback."""
        if not ids or self._tokenizer.unknown in ids:
            return False
        return not any(_BYTE_TOKEN.fullmatch(piece) for piece in self._tokenizer.pieces(ids))


def unit_length(vectors: Floats) -> Floats:
    """Scale vectors to unit length along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
