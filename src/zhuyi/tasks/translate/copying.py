"""Finding out which words a translator only copies, by giving it each alone."""

from collections.abc import Collection

from zhuyi.config.options import DecodingOptions
from zhuyi.data.batching import Sequences
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.inference.model import LoadedModel
from zhuyi.text.masking import Masker, Slot

_LONGEST_COPY = 6  # Tokens.
_MOST_REMEMBERED = 100_000


class CopyProbe:
    def __init__(self, model: LoadedModel, masker: Masker) -> None:
        self._model, self._masker = model, masker
        # A model that is being trained changes, so its answers are not kept with it.
        self._answers = model.copies if model.packed_weights else {}

    def copied(self, words: Collection[str], prompt: str = "") -> set[str]:
        """Return the words that the model, given each alone, writes back unchanged."""
        answers = {word: self._answers.get((prompt, word)) for word in words}
        if new := sorted(word for word, answer in answers.items() if answer is None):
            answers.update(zip(new, self._ask(new, prompt), strict=True))
            if len(self._answers) > _MOST_REMEMBERED:
                self._answers.clear()
            self._answers.update({(prompt, word): bool(answers[word]) for word in new})
        return {word for word, answer in answers.items() if answer}

    def _ask(self, words: list[str], prompt: str) -> list[bool]:
        model, options = self._model, DecodingOptions.parse({"beam": 1, "max_tokens": _LONGEST_COPY})
        texts = [prompt + (self._masker.mask_word(word) if model.has_placeholders else word) for word in words]
        found = SequenceGenerator(model, model.generations[""], options).write(Sequences.encode(model.source, texts))
        outputs = (model.target.decode(hypotheses[0].tokens).strip(" .。") for hypotheses in found)
        return [output in (word, Slot.COPY.value[0]) for word, output in zip(words, outputs, strict=True)]
