"""How a model is shown placeholders: as the tokens that it has learnt, or else as words that it is known to copy."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import regex

from zhuyi.cancellation import interruptible
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages
from zhuyi.search.constraints import Constraints, Phrase
from zhuyi.tasks.translate.copying import CopyProbe
from zhuyi.text.kinds import Role
from zhuyi.text.masking import CLOSING, SYMBOL, SYMBOLS, Masked, Placeholder, Slot, without_symbols
from zhuyi.text.numbers import localize

_STAND_INS = [f"X{number}" for number in range(1, 10)]
_LONGEST_ORIGINAL = 12  # Characters.
_OPENING = {closing: opening for opening, closing in CLOSING.items()}
_ALNUM = r"[\p{Latin}\p{Greek}\p{Cyrillic}\d]"


class ModelInput(NamedTuple):
    masked: Masked
    spellings: Mapping[str, str]
    """What stands for each placeholder that the model is shown. The others are hidden from it."""
    text: str

    def masked_output(self, output: str) -> str:
        """Turn the stand-ins of an output back into placeholders."""
        for symbol, spelling in self.spellings.items():
            if spelling != symbol:
                place = self.masked.text.index(symbol)
                # A space that was added only to set the stand-in apart goes again.
                before, after = (" ?" if _is_alnum(self.masked.text, at) else "" for at in (place - 1, place + 1))
                pattern = rf"{before}(?<!{_ALNUM}|\d[.,]){regex.escape(spelling)}(?!\d|[.,]\d){after}"
                output = regex.sub(pattern, symbol, output, count=1 if spelling[0].isdecimal() else 0)
        return output


def _is_alnum(text: str, place: int) -> bool:
    return place >= 0 and regex.match(_ALNUM, text[place : place + 1]) is not None


def spell_out(text: str, spellings: Mapping[str, str]) -> str:
    """Write a masked text as the model is to read it."""
    text = without_symbols(text, spellings)

    def spelt(match: regex.Match[str]) -> str:
        before, after = (" " if _is_alnum(text, place) else "" for place in (match.start() - 1, match.end()))
        return before + spellings[match[0]] + (" " if SYMBOL.match(text, match.end()) else after)

    return SYMBOL.sub(spelt, text).strip()


class Presenter:
    """Prepares a masked segment for one model, with the constraints on its translation."""

    def __init__(self, model: LoadedModel, probe: CopyProbe, languages: Languages) -> None:
        self._model, self._probe, self._languages = model, probe, languages
        self._token_sequences: Callable[[str], tuple[tuple[int, ...], ...]] = functools.cache(self._find_sequences)

    def present(self, segments: Sequence[Masked], prompts: Sequence[str]) -> list[ModelInput]:
        if self._model.has_placeholders:
            return [ModelInput(it, {symbol: symbol for symbol in it.placeholders}, it.text) for it in segments]
        wanted: dict[str, set[str]] = defaultdict(set)
        for masked, prompt in zip(segments, prompts, strict=True):
            if masked.placeholders:
                wanted[prompt].update(_STAND_INS, _short_originals(masked).values())
        copied = {prompt: self._probe.copied(words, prompt) for prompt, words in wanted.items()}
        prompted = interruptible(zip(segments, prompts, strict=True))
        return [self._with_stand_ins(masked, copied.get(prompt, set())) for masked, prompt in prompted]

    def _with_stand_ins(self, masked: Masked, copied: set[str]) -> ModelInput:
        """A span stands for itself where the model copies it, since the model knows best what goes around `%s`."""
        if not masked.placeholders:
            return ModelInput(masked, {}, masked.text)
        unused = (word for word in _STAND_INS if word in copied and word not in masked.segment.text)
        originals, spellings = _short_originals(masked), {}
        for placeholder in filter(_takes_stand_in, masked.required):
            numeral = placeholder.protected[0].numeral
            if numeral and placeholder.span == numeral.digits and copied.intersection(_STAND_INS):
                spellings[placeholder.symbol] = localize(masked.segment.message, numeral, self._languages)
            elif originals.get(placeholder.symbol) in copied:
                spellings[placeholder.symbol] = originals[placeholder.symbol]
            elif word := next(unused, None):
                spellings[placeholder.symbol] = word
        return ModelInput(masked, spellings, spell_out(masked.text, spellings))

    def constraints(self, given: ModelInput, strict: bool) -> Constraints:
        """If `strict`, the unknown token is banned too."""
        model = self._model
        banned = [model.target.unknown] if strict and model.target.unknown is not None else []
        # Plain text seldom gets a stray placeholder, and the checks catch that more cheaply than a ban.
        if model.has_placeholders and (strict or given.masked.required):
            banned += [token for symbol, token in self._symbol_tokens.items() if symbol not in given.spellings]
        shown = [it for it in given.masked.required if self._token_sequences(given.spellings.get(it.symbol, ""))]
        index: dict[str | None, int] = {placeholder.symbol: number for number, placeholder in enumerate(shown)}
        phrases = tuple(
            Phrase(
                self._token_sequences(given.spellings[it.symbol]),
                parent=index.get(it.parent),
                after=index.get(it.after),
                closes=index.get(_OPENING.get(it.symbol)),
            )
            for it in shown
        )
        has_pairs = any(phrase.closes is not None for phrase in phrases)
        return Constraints(phrases, tuple(banned), model.blank_tokens if has_pairs else frozenset())

    @functools.cached_property
    def _symbol_tokens(self) -> dict[str, int]:
        return {symbol: self._model.target.encode(symbol)[-1] for symbol in SYMBOLS}

    def _find_sequences(self, spelling: str) -> tuple[tuple[int, ...], ...]:
        """The target tokens of a word, after a space and after none."""
        if not spelling:
            return ()
        if spelling in SYMBOLS:
            return ((self._symbol_tokens[spelling],),)
        target, found = self._model.target, set()
        for tokens in (target.encode(spelling), target.encode(f" {spelling}"), target.encode_continued(spelling)):
            while tokens and not target.decode(tokens[:1]).strip():
                tokens = tokens[1:]
            if tokens and target.unknown not in tokens:
                found.add(tuple(tokens))
        return tuple(sorted(found))


def _takes_stand_in(placeholder: Placeholder) -> bool:
    """Tags and marks do not: a word in their place would upset the sentence, so alignment puts them back."""
    is_mark = all(item.role is Role.MARK for item in placeholder.protected)
    return placeholder.slot in (Slot.TEXT, Slot.NUMBER) and not is_mark


def _short_originals(masked: Masked) -> dict[str, str]:
    """By their symbols, the texts of those placeholders that are short, and that no other could be taken for."""
    texts = {it.symbol: it.span.of(masked.segment.message) for it in filter(_takes_stand_in, masked.required)}
    return {
        symbol: it
        for symbol, it in texts.items()
        if len(it) <= _LONGEST_ORIGINAL and masked.segment.text.count(it) == 1
    }
