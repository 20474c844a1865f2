"""A transcript for each recording. One that is longer than the model knows is cut at its pauses."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch

from zhuyi.config.options import TranscribeOptions
from zhuyi.data.batching import Vectors
from zhuyi.data.example import Example
from zhuyi.data.media import Floats
from zhuyi.data.media.audio import RATE, AudioStream
from zhuyi.data.media.log_mel import LogMelExtractor
from zhuyi.data.media.pauses import is_audible, is_silent, quietest
from zhuyi.data.media.voice_activity import ShortenedAudio, amplify_quiet_speech
from zhuyi.errors import InputError, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import is_spaced, language_of_text, require_language
from zhuyi.models.protocol import Memory
from zhuyi.search.state import Hypothesis
from zhuyi.tasks.base import Evaluation, Record, Replay
from zhuyi.tasks.media import FILES_AT_ONCE, MediaToTextTask, load_files, path_for_trace, refuse_unreadable
from zhuyi.tasks.metrics import error_rates
from zhuyi.tasks.transcribe.timestamps import Word, align_words
from zhuyi.tasks.translate.language_tags import parse_locale
from zhuyi.tokenization.base import SpecialTokens
from zhuyi.views.media_axes import sound_axis

Part = tuple[list[int], int, int]
"""The tokens of a segment, and the samples at which it starts and ends."""
_PAUSE_BETWEEN_SEGMENTS = 3 * RATE // 2


class Piece(NamedTuple):
    """A stretch of a recording, and what was heard in it."""

    outputs: list[Hypothesis]
    segments: list[Record]
    passed_over: Sequence[Record] = ()
    was_rewritten: bool = False

    @classmethod
    def wordless(cls, samples: Floats, place: int) -> Self:
        times = {"start": round(place / RATE, 2), "end": round((place + len(samples)) / RATE, 2)}
        return cls([], [], [times] if is_audible(samples) else [])


class Transcriber(MediaToTextTask[TranscribeOptions]):
    name = "transcribe"

    def __init__(self, model: LoadedModel, options: TranscribeOptions) -> None:
        super().__init__(model, options, model.generations[""])
        self.hearing = cast(LogMelExtractor, model.feature_extractor)
        self.window = self.hearing.step * (model.profile.longest if model.profile else self.hearing.longest)
        """The most samples that it hears at once."""
        self.language = model.languages[0]
        if options.timestamps and options.results > 1:
            raise InputError("Timestamps and subtitles are for one transcript, so they take no --n-best or --samples.")
        self._check_options()

    def _check_options(self) -> None:
        spoken, written = self.options.language, target_language(self.options)
        if {spoken, written} - {None, self.language or spoken}:
            raise InputError(f"{self.model.name} only writes down the language that it was trained on.")
        if self.options.timestamps == "words":
            self.model.require_attention("it cannot tell the times of words")

    @property
    def needs_records(self) -> bool:
        return super().needs_records or self.options.timestamps is not None

    def records(self, inputs: Sequence[Any], numbers: Sequence[int]) -> list[Record]:
        records = []
        for start in range(0, len(inputs), FILES_AT_ONCE):
            tapes = list(load_files(inputs[start : start + FILES_AT_ONCE], self._opened))
            # Recordings of one piece go through the model together.
            short = {
                n: audio_stream
                for n, (audio_stream, _) in enumerate(tapes, start)
                if isinstance(audio_stream, np.ndarray)
            }
            pieces = dict(zip(short, self._heard([(numbers[n], 0, it) for n, it in short.items()]), strict=True))
            for n, (audio_stream, record) in enumerate(tapes, start):
                if isinstance(audio_stream, Path):
                    [(found, record)] = load_files(
                        [audio_stream],
                        lambda it: self.pieces(self.audio_stream(it), numbers[n]),  # noqa: B023
                    )
                else:
                    found = None if audio_stream is None else [pieces[n]]
                records.append(self._record(found) | record)
        return records

    def audio_stream(self, path: Path) -> AudioStream:
        return AudioStream(path, self.options.limit)

    def _opened(self, path: Path) -> Floats | Path:
        """Its samples, if they are one piece."""
        samples = self.audio_stream(path).ahead(self.window + 1)
        return samples if len(samples) <= self.window else path

    def pieces(self, audio_stream: AudioStream, number: int) -> list[Piece]:
        def cut() -> Iterator[tuple[int, int, Floats]]:
            while len(samples := audio_stream.ahead(self.window + 1)):
                end = len(samples) if len(samples) <= self.window else quietest(samples, self.window // 2, self.window)
                yield number, audio_stream.place, samples[: max(1, end)]
                audio_stream.advance(max(1, end))

        stretches = cut()
        blocks = iter(lambda: list(itertools.islice(stretches, FILES_AT_ONCE)), [])
        return [piece for block in blocks for piece in self._heard(block)]

    def _heard(self, stretches: Sequence[tuple[int, int, Floats]]) -> list[Piece]:
        """Each has its input's number, its place in that, and its samples."""
        sounds = [amplify_quiet_speech(samples) for _, _, samples in stretches]
        spoken = {n: ShortenedAudio(sound) for n, sound in enumerate(sounds) if not is_silent(sound)}
        features = {n: self.hearing.vectors(audio.samples) for n, audio in spoken.items()}
        found = self.generator.generate(Vectors.of(features.values()), [stretches[n][:2] for n in spoken])
        pieces = {n: Piece.wordless(it[2], it[1]) for n, it in enumerate(stretches) if n not in spoken}
        has_attention = "cross" in self.model.module.attentions()
        for (n, audio), outputs in zip(spoken.items(), found, strict=True):
            parts = [(outputs[0].tokens, 0, len(audio.samples))]
            aligns = (self.options.timestamps or audio.has_long_pause(0, len(audio.samples))) and has_attention
            memory = self.memory_of(features[n]) if aligns else None
            pieces[n] = Piece(
                outputs, self.segments(parts, audio, stretches[n][1], memory, self.generator.decoder_prompt)
            )
        return [pieces[n] for n in range(len(stretches))]

    @torch.inference_mode()
    def memory_of(self, vectors: Floats) -> Memory | None:
        with self.model.running(self.options.ablate):
            return self.generator.module.encode(
                self.model.padded(Vectors.of([vectors]), np.array([0]), SpecialTokens())
            )

    @property
    def has_alignment_heads(self) -> bool:
        """Whether the checkpoint names the heads that follow the sound, which makes the times of words reliable."""
        return bool(self.generator.generation.alignment_heads)

    def segments(
        self, parts: Sequence[Part], audio: ShortenedAudio, place: int, memory: Memory | None, lead: Sequence[int]
    ) -> list[Record]:
        """Make records of the `parts` heard in `audio`, which begins at the sample `place` of its recording.

        Each starts and ends with its speech. Given the `memory`, each has its words, and is split at long pauses.
        """

        def timed(text: str, start: int, end: int) -> Record:
            seconds = [round((place + audio.in_source(sample)) / RATE, 2) for sample in (start, end)]
            return {"text": " ".join(text.split()), "start": seconds[0], "end": seconds[1]}

        activity, length, segments = audio.activity, len(audio.samples), []
        tokens = [id_ for ids, _, _ in parts for id_ in ids]
        weights = self._attention(tokens, memory, lead) if tokens and memory else None
        row = 0
        for ids, start, end in parts:
            start, end = activity.snapped(min(start, length), min(end, length))
            if weights is None:
                segments.append(timed(self.model.target.decode(ids), *activity.trimmed(start, end)))
                continue
            spelt, rows = self.model.target.decode_with_offsets(ids), weights[:, row : row + len(ids) + 1]
            row += len(ids)
            words = align_words(spelt, rows, self.hearing.step, activity, start, end)
            if self.has_alignment_heads or audio.has_long_pause(*activity.trimmed(start, end)):
                groups = [(group, group[0].start, group[-1].end) for group in _between_pauses(words, audio)]
            else:
                groups = [(words, *activity.trimmed(start, end))] if words else []
            for group, first, last in groups:
                text = spelt.text[group[0].characters.start : group[-1].characters.stop]
                records = [timed(spelt.text[word.characters], word.start, word.end) for word in group]
                segments.append(timed(text, first, last) | {"words": records})
        return [segment for segment in segments if segment["text"]]

    @torch.inference_mode()
    def _attention(self, ids: list[int], memory: Memory | None, lead: Sequence[int]) -> Floats:
        """`[heads, tokens + 1, positions]`, of the heads that follow the sound."""
        decoder, tokens = self.generator.module.decoder, torch.tensor([[*lead, *ids]], device=self.model.module.device)
        with self.model.running(self.options.ablate):
            weights = decoder(tokens, decoder.start(memory), attention=True).attention[:, 0, :, len(lead) - 1 :]
        listed = self.generator.generation.alignment_heads
        chosen = (
            torch.stack([weights[head] for head in listed]) if listed else weights[len(weights) // 2 :].flatten(0, 1)
        )
        return chosen.float().cpu().numpy()

    def _record(self, pieces: list[Piece] | None) -> Record:
        heard = [[(self.text(each), each) for each in piece.outputs] for piece in pieces or () if piece.outputs]
        flags = {flag for outputs in heard for flag in self.output_flags("", *outputs[0])} - {"empty"}
        heard = [outputs for outputs in heard if outputs[0][0]]
        flags |= {"no_speech"} if pieces is not None and not heard else set()
        flags |= {"in_pieces"} if self.model.profile and len(pieces or ()) > 1 else set()
        passed_over = [times for piece in pieces or () for times in piece.passed_over]
        flags |= {"passed_over"} if heard and passed_over else set()
        flags |= {"written_again"} if any(piece.was_rewritten for piece in pieces or ()) else set()
        gap = " " * is_spaced(language_of_text(outputs[0][0] for outputs in heard[:5]))
        segments = [segment for piece in pieces or () for segment in piece.segments]
        timed = [it for segment in segments for it in segment.get("words", ())]
        for earlier, later in (*itertools.pairwise(segments), *itertools.pairwise(timed)):  # Windows overlap a little.
            later["start"] = min(max(later["start"], earlier["end"]), later["end"])
        if self.options.timestamps != "words":
            segments = [{key: segment[key] for key in ("text", "start", "end")} for segment in segments]
        found = {"language": self.language if heard else None, "segments": segments, "passed_over": passed_over}
        return self.record(heard, flags, gap) | found

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        refuse_unreadable(records := self.predict_for_evaluation([example.text("audio") for example in examples]))
        scores = error_rates([record["text"] for record in records], [it.text("transcript") for it in examples])
        return Evaluation(scores | {"examples": len(examples)}, records)

    def traced(self, path: Path) -> Floats:
        samples = self.audio_stream(path).ahead(self.window + 1)
        if is_silent(samples):
            raise InputError(f"{path} begins with silence or a steady noise, so there is nothing to trace.")
        if len(samples) > self.window:
            warn(f"The trace is of the first {self.window / RATE:.3g} s of {path}, which the model hears at once.")
        return samples[: self.window]

    def replay(self, text: str, target: str | None) -> Replay:
        samples = self.traced(path := path_for_trace(text))
        vectors = self.hearing.vectors(samples)
        positions = self.model.module.config.source_positions or len(vectors)
        return self.replay_features(vectors, sound_axis(path.name, samples, self.hearing.step, positions), target)


def target_language(options: TranscribeOptions) -> str | None:
    """Return the code of --target-lang. A script is refused, since no model of speech can be told one."""
    if not options.target_lang:
        return None
    locale = parse_locale(options.target_lang)
    if locale.script or (locale.language == "zh" and locale.region):
        raise InputError(f"A transcript's script cannot be chosen, so --target-lang cannot be {options.target_lang!r}.")
    return require_language(options.target_lang)


def _between_pauses(words: Sequence[Word], audio: ShortenedAudio) -> list[list[Word]]:
    """Group the words that no long pause separates."""
    groups = [[word] for word in words[:1]]
    for earlier, later in itertools.pairwise(words):
        if audio.in_source(later.start) - audio.in_source(earlier.end) >= _PAUSE_BETWEEN_SEGMENTS:
            groups.append([])
        groups[-1].append(later)
    return groups
