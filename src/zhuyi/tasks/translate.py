"""Translating text as people have it: a line in, a line out, and a flag on whatever may be wrong."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from zhuyi.config.errors import InputError, warn
from zhuyi.config.languages import is_spaced
from zhuyi.config.options import EvaluateOptions, TranslateOptions
from zhuyi.data.batching import Sequences
from zhuyi.data.encodings import printable
from zhuyi.data.example import Example
from zhuyi.data.pretrained_tokenizers import LANGUAGE_TAG
from zhuyi.data.sentences import cut_to_fit, split_sentences
from zhuyi.data.spans import Span, verbatim_spans, without
from zhuyi.search.hypothesis import Hypothesis
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.alignment import Aligner
from zhuyi.tasks.direction import choose_direction, language_tags
from zhuyi.tasks.flags import FLAGS, loses_number
from zhuyi.tasks.loaded import Loaded
from zhuyi.tasks.metrics import translation_scores
from zhuyi.tasks.output_links import Translated, output_links
from zhuyi.tasks.references import read_test_set
from zhuyi.tasks.task import LINE_BREAKS, Evaluation, Record, Replay
from zhuyi.tasks.verbatim import insert, place_in_output
from zhuyi.tasks.writing import WritingTask

_LONGEST_SENTENCE = 200  # Tokens. Pretrained translators have room for more, but have learnt from sentences.


@dataclass
class _Piece:
    """A sentence, or a part of one, and its translations."""

    text: str
    place: tuple[int, int]
    """Its line's number, and its own within the line."""
    flags: set[str]
    """Its line's."""
    spans: list[Span]
    prompt: str
    outputs: list[str] = field(default_factory=list)
    hypotheses: list[Hypothesis] = field(default_factory=list)


class Translator(WritingTask[TranslateOptions]):
    name = "translate"

    def __init__(self, model: Loaded, options: TranslateOptions) -> None:
        generation, self.languages = choose_direction(model, options)
        super().__init__(model, options, generation)
        self._alphabet, self._spaced = model.familiarity.alphabet, is_spaced(self.languages[1])
        layers = len(model.module.attentions().get("cross", ()))
        usual = AlignmentChoice(layer=max(0, layers - 2), step="writes") if layers else None
        self.alignment = (model.manifest and model.manifest.alignment) or usual
        """None if the model has no cross-attention."""
        self.aligner = Aligner(self.writer, self.prompt, self.readable)

    @property
    def needs_records(self) -> bool:
        return super().needs_records or self.options.align

    def records(self, inputs: Sequence[str], numbers: Sequence[int]) -> list[Record]:
        choice = self.options.align and self.require_alignment()
        flags: list[set[str]] = [set() for _ in inputs]
        by_line = [self._cut(*line, self.options.split) for line in zip(inputs, numbers, flags, strict=True)]
        pieces = [piece for line in by_line for piece in line]
        # The model has the first try, since it may have learnt to copy placeholders.
        self._write([p for p in pieces if any(map(str.isalpha, without(p.text, p.spans)[0]))], [])
        self._write_around_spans([piece for piece in pieces if not self._has_spans(piece)])
        records = [self._record(*line) for line in zip(by_line, flags, strict=True)]
        if choice:
            translated = [
                Translated(
                    # A tag is in no piece, so it gives way to spaces, which keep the offsets.
                    " " * len(tag := self.tag(line)) + printable(line[len(tag) :]),
                    record["text"],
                    [(piece.text, piece.outputs[0]) for piece in parts],
                    verbatim_spans(line, self._alphabet),
                )
                for line, record, parts in zip(inputs, records, by_line, strict=True)
            ]
            found = output_links(self.aligner, translated, choice, self.options)
            records = [record | {"links": links} for record, links in zip(records, found, strict=True)]
        return records

    def evaluate(self, data: Sequence[Any], options: EvaluateOptions) -> Evaluation:
        trained = self.model.folder.read_fingerprints() if self.model.folder else None
        test = read_test_set(data, options.reference, options, self.languages, trained)
        records = self.whole(test.lines)
        outputs = test.keep([record["text"] for record in records])
        scores = translation_scores(outputs, test.references, self.languages[1])
        return Evaluation(scores | {"examples": len(outputs)}, records)

    def judge(self, examples: Sequence[Example]) -> Evaluation:
        records = self.whole([example.text("source") for example in examples])
        references = [[example.text("target") for example in examples]]
        return Evaluation(translation_scores([it["text"] for it in records], references, self.languages[1]), records)

    def whole(self, lines: Sequence[str]) -> list[Record]:
        """As an evaluation takes them: never split into sentences."""
        translator = Translator(self.model, self.options.model_copy(update={"split": False}))
        translator.warns_of = self.warns_of
        return translator.judged(lines)

    def replay(self, text: str, target: str | None) -> Replay:
        flags: set[str] = set()
        if not (pieces := self._cut(text, 1, flags, split=True)):
            fault = FLAGS["unknown_tag"] if "unknown_tag" in flags else "is empty"
            raise InputError(f"The text {fault}, so there is nothing to trace.")
        source = self.model.source.locate(pieces[0].prompt + self.readable(text.removeprefix(self.tag(text))))
        self.check_traceable(source)
        for flag in self.model.familiarity.flags(text):
            warn(f"The text {FLAGS[flag]} [{flag}]")
        if target is None and (len(pieces) > 1 or pieces[0].spans):
            warn(
                "A trace takes its text whole, while translate splits sentences and passes addresses and symbols "
                "through. So the output may be worse here. Trace one plain sentence to see what translate does."
            )
        return self.replay_of(source, target)

    def require_alignment(self) -> AlignmentChoice:
        self.model.require_attention("it cannot align words")
        assert self.alignment is not None
        return self.alignment

    def tag(self, line: str) -> str:
        """The language tag that a line begins with, and any space before that, if the model has such tags."""
        match, tags = LANGUAGE_TAG.match(line, len(line) - len(line.lstrip())), language_tags(self.model)
        is_open = len(tags) > 1 and self.options.prompt is None and not (self.prompt or self.model.languages[1])
        if is_open and not match and line.strip():
            raise InputError(
                f"{self.model.name} writes several languages. Give --target-lang, or begin each line with one of: "
                + " ".join(tags)
            )
        return line[: match.end()] if match and tags else ""

    def prompted(self, text: str) -> str:
        return text.lstrip() if self.tag(text) else super().prompted(text)

    def _cut(self, line: str, number: int, flags: set[str], split: bool) -> list[_Piece]:
        line = self.checked(line, number, flags)
        tag = self.tag(line)
        if tag and tag.strip() not in language_tags(self.model):
            flags.add("unknown_tag")
            return []
        line, prompt = line[len(tag) :], f"{tag.strip()} " if tag else self.prompt
        # A break or a tab inside an input ends a sentence, unless the text plainly goes on.
        passages = re.split(f"(?:{LINE_BREAKS.pattern}|\t)(?![ a-zß-ÿ])", line) if split else [line]
        passages = list(filter(None, map(self.readable, passages)))
        longest, profile = self.room - bool(tag), self.model.profile
        if split:
            passages = [part for text in passages for part in split_sentences(text, self.languages[0])]
            # Quality falls off soon past the lengths seen in training.
            longest = min(longest, max(32, profile.longest) if profile else _LONGEST_SENTENCE)

        def fits(part: str) -> bool:
            if len(part) >= 50 * longest or (not profile and len(self.model.source.encode(part)) >= self.room):
                return False
            return len(self.model.source.encode(without(part, verbatim_spans(part, self._alphabet))[0])) <= longest

        texts = []
        for sentence in passages:
            parts = cut_to_fit(sentence, fits)
            flags.update(["in_pieces"] * (len(parts) > 1))
            texts += parts
        pieces = [_Piece(t, (number, i), flags, verbatim_spans(t, self._alphabet), prompt) for i, t in enumerate(texts)]
        flags.update(self.model.familiarity.flags(" ".join(without(piece.text, piece.spans)[0] for piece in pieces)))
        return pieces

    def readable(self, text: str) -> str:
        """On one line, and with plain quotes, dashes, spaces and digits for forms that the model never saw."""
        text = LINE_BREAKS.sub(" ", text)
        if any(unicodedata.combining(mark) and mark not in self._alphabet for mark in set(text)):
            text = unicodedata.normalize("NFC", text)
        unseen = (mark for mark in set(text) & _PLAIN_MARKS.keys() if mark not in self._alphabet)
        return text.translate({ord(mark): _PLAIN_MARKS[mark] for mark in unseen}).strip()

    def _write(self, pieces: list[_Piece], texts: list[str]) -> None:
        """Translate the pieces, or these `texts` in their stead."""
        texts = [piece.prompt + text for piece, text in zip(pieces, texts or [p.text for p in pieces], strict=True)]
        found = self.writer.write(Sequences.encode(self.model.source, texts), [piece.place for piece in pieces])
        for piece, hypotheses in zip(pieces, found, strict=True):
            piece.hypotheses = hypotheses
            piece.outputs = [self.model.target.decode(hypothesis.tokens) for hypothesis in hypotheses]

    @staticmethod
    def _has_spans(piece: _Piece) -> bool:
        spans = Counter(piece.text[start:end] for start, end in piece.spans)
        return bool(piece.outputs) and all(text.count(span) == n for text in piece.outputs for span, n in spans.items())

    def _write_around_spans(self, pieces: list[_Piece]) -> None:
        """Translate each piece without its spans, and put them back."""
        worded = []
        for piece in pieces:
            rest, places = without(piece.text, piece.spans)
            if any(map(str.isalpha, rest)):
                worded.append((piece, rest, places))
            else:
                piece.outputs, piece.hypotheses = [piece.text], [Hypothesis([], 0.0, 0.0, 0.0, True)]
        self._write([piece for piece, _, _ in worded], [rest for _, rest, _ in worded])
        for piece, rest, places in worded:
            spans = [_with_spaces(piece.text, span) for span in piece.spans]
            for rank, hypothesis in enumerate(piece.hypotheses):
                found = {
                    p: place_in_output(p, piece.prompt, rest, hypothesis.tokens, self.writer, self.alignment)
                    for p in set(places)
                }
                piece.flags.update("placed_by_guess" for _, is_guess in found.values() if is_guess)
                placed = [(found[place][0], span) for place, span in zip(places, spans, strict=True)]
                piece.outputs[rank] = insert(piece.outputs[rank], placed, self._spaced)

    def _record(self, pieces: list[_Piece], flags: set[str]) -> Record:
        for piece in pieces:
            flags |= self.faults(piece.text, piece.outputs[0], piece.hypotheses[0])
            flags.update(["number_changed"] * loses_number(piece.text, piece.outputs[0]))
        outputs = [
            [(LINE_BREAKS.sub(" ", text.strip()), found) for text, found in zip(p.outputs, p.hypotheses, strict=True)]
            for p in pieces
        ]
        return self.record(outputs, flags, " " * self._spaced)


_PLAIN_MARKS = dict.fromkeys("“”„«»", '"') | dict.fromkeys("‘’‚", "'") | dict.fromkeys("‐‑–—", "-")
_PLAIN_MARKS |= (
    dict.fromkeys("\t\u00a0\u2009\u202f\u3000", " ") | dict.fromkeys("\u00ad\u200b\ufeff", "") | {"…": "..."}
)
_PLAIN_MARKS |= {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # The full-width forms.


def _with_spaces(text: str, span: Span) -> str:
    return text[span.start - text[: span.start].endswith(" ") : span.end + text[span.end :].startswith(" ")]
