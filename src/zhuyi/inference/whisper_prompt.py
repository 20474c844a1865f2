"""Whisper's special tokens, and the decoder prompt that is made of them."""

from typing import NamedTuple, Self

from zhuyi.errors import InputError, unknown_choice
from zhuyi.inference.model import LoadedModel
from zhuyi.storage.checkpoint_files import GENERATION
from zhuyi.tokenization.base import SpecialTokens

_OTHER_CODES = {"jv": "jw", "nb": "no", "fil": "tl"}


class WhisperTokens(NamedTuple):
    start: int
    end: int
    untimed: int
    """The token before it means no speech, and all after it are timestamps."""
    languages: dict[str, int]
    """Empty if it knows English alone."""
    tasks: dict[str, int]

    @classmethod
    def of(cls, model: LoadedModel) -> Self:
        named: dict[str, int] = getattr(model.target, "specials", {})
        try:
            start, end, untimed = (named[f"<|{name}|>"] for name in ("startoftranscript", "endoftext", "notimestamps"))
            tasks = {name: named[f"<|{name}|>"] for name in ("translate", "transcribe")}
        except KeyError as error:
            raise InputError(f"The tokenizer of {model.name} lacks Whisper's {error.args[0]}.") from None
        assert model.family_files is not None
        has_languages = model.family_files.json(GENERATION).get("is_multilingual", end != 50256)
        languages = {name[2:-2]: id_ for name, id_ in named.items() if start < id_ < min(tasks.values())}
        return cls(start, end, untimed, languages if has_languages else {}, tasks)

    def code(self, language: str) -> str:
        code = _OTHER_CODES.get(language, language)
        if code not in (self.languages or ["en"]):
            raise unknown_choice("language for this Whisper", language, self.languages or ["en"])
        return code

    def prompt(self, language: str | None, translates: bool = False) -> tuple[int, ...]:
        """What follows the start token, where timestamps are wanted."""
        task = self.tasks["translate" if translates else "transcribe"]
        return (self.languages[self.code(language or "en")], task) if self.languages else ()


def prepare_for_tuning(model: LoadedModel, language: str | None) -> None:
    """A fine-tuned Whisper has one prompt. It learns no timestamps, so it listens as zhuyi's own models do."""
    specials, generation = WhisperTokens.of(model), model.generations[""]
    model.target.frame = SpecialTokens((*specials.prompt(language), specials.untimed), (specials.end,))
    banned = (*generation.banned, *range(specials.end + 1, len(model.module.get_parameter("decoder.embedding.weight"))))
    model.generations = {"": generation.model_copy(update={"banned": banned, "prompt": " "})}
