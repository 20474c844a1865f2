"""Whisper's special tokens, and the decoder prompt that is made of them."""

from typing import NamedTuple, Self

from zhuyi.errors import InputError, unknown_choice
from zhuyi.inference.model import LoadedModel
from zhuyi.storage.checkpoint_files import GENERATION
from zhuyi.tokenization.base import SpecialTokens

_WHISPER_LANGUAGE_CODES = {"jv": "jw", "nb": "no", "fil": "tl"}  # Where Whisper's code is not the usual one.
_ENGLISH_ONLY_END_TOKEN = 50256  # The English-only models have GPT-2's vocabulary.


class WhisperTokens(NamedTuple):
    """The ids of Whisper's special tokens."""

    start: int
    end: int
    untimed: int
    """`<|notimestamps|>`. The token before it means "no speech", and all tokens after it are timestamps."""
    languages: dict[str, int]
    """By language code. Empty for an English-only model."""
    tasks: dict[str, int]
    """The tokens for "translate" and "transcribe"."""

    @classmethod
    def of(cls, model: LoadedModel) -> Self:
        """Look up the tokens in a Whisper model's tokenizer."""
        special_tokens: dict[str, int] = getattr(model.target, "specials", {})
        try:
            start = special_tokens["<|startoftranscript|>"]
            end = special_tokens["<|endoftext|>"]
            no_timestamps = special_tokens["<|notimestamps|>"]
            tasks = {"translate": special_tokens["<|translate|>"], "transcribe": special_tokens["<|transcribe|>"]}
        except KeyError as error:
            raise InputError(f"The tokenizer of {model.name} lacks Whisper's {error.args[0]}.") from None

        assert model.family_files is not None
        languages = {}
        if model.family_files.json(GENERATION).get("is_multilingual", end != _ENGLISH_ONLY_END_TOKEN):
            first_task = min(tasks.values())
            for name, token in special_tokens.items():
                if start < token < first_task:
                    languages[name.removeprefix("<|").removesuffix("|>")] = token
        return cls(start, end, no_timestamps, languages, tasks)

    def code(self, language: str) -> str:
        """Return Whisper's code for a language, or raise an `InputError` if the model does not know it."""
        code = _WHISPER_LANGUAGE_CODES.get(language, language)
        known_codes = self.languages or ["en"]
        if code not in known_codes:
            raise unknown_choice("language for this Whisper", language, known_codes)
        return code

    def prompt(self, language: str | None, translates: bool = False) -> tuple[int, ...]:
        """Return the language and task tokens that follow the start token. An English-only model takes none."""
        if not self.languages:
            return ()
        language_token = self.languages[self.code(language or "en")]
        task_token = self.tasks["translate" if translates else "transcribe"]
        return language_token, task_token


def configure_finetuned_whisper(model: LoadedModel, language: str | None) -> None:
    """Give a fine-tuned Whisper one fixed prompt, and ban its special tokens.

    It learns no timestamps, so it transcribes in the same way as a model that was trained from scratch.
    """
    tokens = WhisperTokens.of(model)
    model.target.special_tokens = SpecialTokens((*tokens.prompt(language), tokens.untimed), (tokens.end,))
    vocab_size = len(model.module.get_parameter("decoder.embedding.weight"))
    generation = model.default_generation
    banned = (*generation.banned, *range(tokens.end + 1, vocab_size))
    model.generations = {"": generation.model_copy(update={"banned": banned, "prompt": " "})}
