"""Whisper's own ways: its prompt, its windows of 30 seconds, and the rules of its timestamps (Radford et al., 2022)."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zhuyi.config.options import TranscribeOptions
from zhuyi.data.media import Floats
from zhuyi.data.media.audio import RATE, AudioStream
from zhuyi.data.media.pauses import is_silent, quietest
from zhuyi.data.media.voice_activity import ShortenedAudio, Span, VoiceActivity, amplify_quiet_speech
from zhuyi.errors import InputError
from zhuyi.inference.flags import loops
from zhuyi.inference.model import LoadedModel
from zhuyi.inference.whisper_prompt import WhisperTokens
from zhuyi.models.protocol import Memory
from zhuyi.search import rules
from zhuyi.search.state import Hypothesis
from zhuyi.tasks.base import Record, Replay
from zhuyi.tasks.media import path_for_trace
from zhuyi.tasks.transcribe.task import Part, Piece, Transcriber, target_language
from zhuyi.tasks.translate.language_tags import is_same_language

_LATEST_START = 50  # Timestamps of 20 ms.
_NO_SPEECH, _SURELY_NONE, _UNSURE = 0.6, 0.85, -1.0  # Two probabilities of no speech, and nats for each token.
_EDGE, _SLACK = RATE, RATE // 2  # Samples.
_FEWEST_TOKENS_A_SECOND, _MOST_TOKENS_A_SECOND = 1.5, 8
_SHORTEST_UTTERANCE = 0.6  # Seconds of voice. A cough or a filler has less.
_RECOVERY_ROUNDS = 2
Place = tuple[int, int]
"""The number of an input, and a sample in it."""


class WhisperTranscriber(Transcriber):
    """A recording of one window gets no timestamps unless they are asked for, since its text is better without."""

    def __init__(self, model: LoadedModel, options: TranscribeOptions) -> None:
        self._specials = WhisperTokens.of(model)
        super().__init__(model, options)
        self.prompt = " "
        self._ban(self._specials.untimed + 1)

    def _ban(self, stop: int) -> None:
        """The special tokens before this one, but for the end."""
        banned = (*self.generator.generation.banned, *range(self._specials.end + 1, stop))
        self.generator.generation = self.generator.generation.model_copy(update={"banned": banned})

    def _check_options(self) -> None:
        self._given = self.options.language and self._specials.code(self.options.language)
        written = target_language(self.options)
        spoken = self.options.language if self._specials.languages else "en"
        self._translates = bool(written) and not is_same_language(written or "", spoken or "")
        if self._translates and written != "en":
            raise InputError(
                "Whisper translates only into English (--target-lang en). --language names what is spoken."
            )
        # Turbo and the distilled models have a pruned decoder, which was trained anew on transcription alone.
        config = self.model.module.config
        if self._translates and config.decoder_layers < config.encoder_layers:
            raise InputError(
                f"{self.model.name} is a turbo or distilled Whisper, which was not trained to translate. "
                "Leave out --target-lang, or take openai/whisper-medium or openai/whisper-large-v3."
            )

    def _opened(self, path: Path) -> Path:
        return path

    def pieces(self, audio_stream: AudioStream, number: int) -> list[Piece]:
        self.language, pieces = self._given if self._specials.languages else "en", []
        while len(samples := audio_stream.ahead(self.window + 1)):
            is_last, samples = len(samples) <= self.window, samples[: self.window]
            is_timed = bool(self.options.timestamps or audio_stream.place or not is_last)
            found, passed = self._window(samples, (number, audio_stream.place), is_timed, is_last)
            pieces += found
            audio_stream.advance(passed)
        return pieces

    def _window(self, source: Floats, place: Place, is_timed: bool, is_last: bool) -> tuple[list[Piece], int]:
        """Return what is heard in a window, and how many of its samples that settles."""
        samples = amplify_quiet_speech(source)
        pauses = [] if is_last else VoiceActivity.of(samples).long_pauses()
        if pauses and pauses[0][0] <= _SLACK:  # The next window begins with the sound, so the edge cuts less of it.
            return [Piece.wordless(source[: pauses[0][1]], place[1])], pauses[0][1]
        if pauses and pauses[-1][1] > len(samples) / 2:  # A window that ends within a pause cuts no word.
            samples, is_last = samples[: pauses[-1][1]], True
        piece, passed = self._transcribed(samples, place, is_timed, is_last)
        if not piece.outputs:
            return [Piece.wordless(source[:passed], place[1])], passed
        return self._completed(piece, samples[:passed], place, is_timed, _RECOVERY_ROUNDS), passed

    def _completed(self, piece: Piece, samples: Floats, place: Place, is_timed: bool, rounds: int) -> list[Piece]:
        """Recover speech that the `piece` has no words for. Whisper often skips a change of speaker.

        If such a stretch gives words alone, the stretches around it are decoded anew too, so that none is doubled.
        Each of them is completed in turn, for so many `rounds`. What remains is reported as passed over.
        """
        if not piece.segments:
            return [piece]

        def alone(start: int, end: int) -> Piece:
            return self._transcribed(samples[start:end], (place[0], place[1] + start), is_timed, True)[0]

        heard = piece.segments
        if self.has_alignment_heads:  # A segment's timestamps may span what it leaves out.
            heard = [word for segment in heard for word in segment["words"]]
        activity = VoiceActivity.of(samples)
        recovered: dict[Span, Piece] = {}
        passed_over: list[Record] = []
        for start, end in _skipped_speech(heard, activity, place[1], len(samples)):
            if rounds and _is_convincing(found := alone(start, end), activity.voiced_seconds(start, end)):
                recovered[start, end] = found
            else:
                passed_over += Piece.wordless(samples[start:end], place[1] + start).passed_over
        if not recovered:
            return [piece._replace(passed_over=passed_over)]
        pieces = []
        for start, end in itertools.pairwise(sorted({0, *itertools.chain(*recovered), len(samples)})):
            found = recovered.get((start, end)) or alone(start, end)
            pieces += self._completed(found, samples[start:end], (place[0], place[1] + start), is_timed, rounds - 1)
        return pieces

    def _transcribed(self, samples: Floats, place: Place, is_timed: bool, is_last: bool) -> tuple[Piece, int]:
        """Decode the samples once. Return what is heard, and how many of them that settles."""
        passed = len(samples) if is_last else quietest(samples, len(samples) - 2 * _EDGE, len(samples))
        nothing = Piece.wordless(samples[:passed], place[1]), passed
        audio = ShortenedAudio(samples)
        if is_silent(samples) or is_silent(audio.samples):
            return nothing
        samples = audio.samples
        with torch.inference_mode(), self.model.running(self.options.ablate):
            memory = self.memory_of(self.hearing.vectors(samples))
            outputs, language, was_rewritten = self._decoded(memory, place, is_timed, len(samples) / RATE)
        if not outputs:
            return nothing
        self.language, best = language, outputs[0]
        parts, passed = [(best.tokens, 0, len(samples))], len(samples)
        if is_timed:
            parts, passed = self._settled(best, audio, is_last)
        parts = [
            (ids, start, end)
            for ids, start, end in parts
            if not is_silent(samples[max(0, start - _EDGE) : end + _EDGE])
        ]
        if is_timed:  # The others would have settled another stretch.
            outputs = [
                dataclasses.replace(
                    best, tokens=[id_ for ids, _, _ in parts for id_ in ids], ended=best.ended or bool(parts[1:])
                )
            ]
        segments = self.segments(parts, audio, place[1], memory, self._lead(language))
        return Piece(outputs, segments, was_rewritten=was_rewritten), audio.in_source(passed)

    def _lead(self, language: str | None) -> tuple[int, ...]:
        return (self._specials.start, *self._specials.prompt(language, self._translates), self._specials.untimed)

    def first_step(self, memory: Memory | None) -> tuple[Any, float, str | None]:
        """The decoder's state after the start token, the probability that nobody speaks, and the language."""
        decoder, specials = self.generator.module.decoder, self._specials
        state, start = decoder.start(memory), torch.tensor([[specials.start]], device=self.model.module.device)
        shares = decoder.logits(decoder(start, state).states[0, 0]).float().softmax(0).cpu()
        likeliest = max(specials.languages, key=lambda code: float(shares[specials.languages[code]]), default="en")
        return state, float(shares[specials.untimed - 1]), self.language or likeliest

    def _decoded(
        self, memory: Memory | None, place: Place, is_timed: bool, seconds: float
    ) -> tuple[list[Hypothesis], str | None, bool]:
        """No hypothesis if nobody speaks; the language; and whether it was written anew, with repeats forbidden."""
        timestamps = range(self._specials.untimed + 1, len(self.generator.module.decoder.output_layer[0]))
        rule = timestamp_rule(timestamps.start, self._specials.end) if is_timed else _ban_from(timestamps.start)
        for more in ([rule], [rules.no_repeat(4), rule]):
            state, silence, language = self.first_step(memory)
            if silence > _SURELY_NONE:
                return [], None, False
            lead = self._lead(language)[: -1 if is_timed else None]
            if not lead[1:]:  # Search has to read a token itself.
                state = self.generator.module.decoder.start(memory)
            limit = min(
                self.generator.generation.max_tokens or self.model.context, self.model.context - len(lead) - is_timed
            )
            prompt = torch.tensor([lead[1:] or lead], device=self.model.module.device)
            search = self.generator.search(state, prompt, limit, memory.valid if memory else None, *more)
            [outputs] = self.generator.finish(search, [limit], [place])
            # People repeat themselves too, but no faster than they speak.
            is_sayable = outputs[0].ended and len(outputs[0].tokens) < 20 + _MOST_TOKENS_A_SECOND * seconds
            if is_sayable or not loops(self.text(outputs[0])):
                break
        is_unsure = _mean_log_probability(outputs[0]) < _UNSURE
        return ([] if silence > _NO_SPEECH and is_unsure else outputs[: self.options.results]), language, len(more) > 1

    def _settled(self, best: Hypothesis, audio: ShortenedAudio, is_last: bool) -> tuple[list[Part], int]:
        """The segments to keep, and where the next window begins. What the edge may have cut is heard again."""
        samples, activity = audio.samples, audio.activity
        parts, begun = segments_of(best.tokens, self._specials.untimed + 1, self.hearing.step)
        if is_last and best.ended and (begun is None or begun[0] or not parts):
            return parts + ([(*begun, len(samples))] if begun else []), len(samples)
        if not is_last and parts[1:]:
            # Whisper closes a segment that the edge has cut, too early, and makes up its end. Its times are
            # best at a pause.
            is_closed = begun is not None or is_silent(samples[parts[-1][2] :])
            parts = parts if is_closed and parts[-1][2] < len(samples) - _EDGE else parts[:-1]
            ends = (n for n, (_, _, end) in enumerate(parts, 1) if end > len(samples) / 2 and activity.pauses_at(end))
            parts = parts[: max(ends, default=None)]
        if not parts or parts[-1][2] < _EDGE:
            return parts + ([(*begun, len(samples))] if begun else []), len(samples)
        return parts, min(len(samples), quietest(samples, parts[-1][2] - _SLACK, parts[-1][2] + _SLACK))

    def detect(self, path: Path) -> str | None:
        with torch.inference_mode():
            return self.first_step(self.memory_of(self.hearing.vectors(self.audio_stream(path).ahead(self.window))))[2]

    def replay(self, text: str, target: str | None) -> Replay:
        self.language = self._given
        self._ban(len(self.generator.module.decoder.output_layer[0]))
        self.generator.decoder_prompt = self._lead(self.detect(path_for_trace(text)))
        return super().replay(text, target)


def _mean_log_probability(hypothesis: Hypothesis) -> float:
    return hypothesis.log_probability / (len(hypothesis.tokens) + 1)


def _skipped_speech(heard: Sequence[Record], activity: VoiceActivity, offset: int, length: int) -> Iterator[Span]:
    """Yield the spans of speech that lie between the words or segments `heard`, in a window that starts at `offset`."""
    times = [max(0, round(record[key] * RATE) - offset) for record in heard for key in ("start", "end")]
    edges, position = [0, *times, length], 0
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if activity.voiced_seconds(max(position, start), end) >= _SHORTEST_UTTERANCE:
            first = activity.best_cut(start) if start else 0
            last = activity.best_cut(end) if end < length else length
            if activity.voiced_seconds(first, last) < _SHORTEST_UTTERANCE:  # The cuts have missed it.
                first, last = start, end
            first, position = max(position, first), min(length, last)
            if first < position:
                yield first, position


def _is_convincing(piece: Piece, voiced_seconds: float) -> bool:
    """Whether a piece reads like speech. For music or noise, Whisper makes up a few words that it is unsure of."""
    if not piece.segments:
        return False
    best = piece.outputs[0]
    return _mean_log_probability(best) >= _UNSURE and len(best.tokens) >= _FEWEST_TOKENS_A_SECOND * voiced_seconds


def segments_of(tokens: Sequence[int], zero: int, step: int) -> tuple[list[Part], tuple[list[int], int] | None]:
    """Those between two timestamps, with their start and end in samples; and one that has only begun."""
    parts: list[Part] = []
    begun: tuple[list[int], int] | None = None
    for token in tokens:
        if token < zero and begun:
            begun[0].append(token)
        elif begun and begun[0]:
            parts.append((*begun, (token - zero) * step))
            begun = None
        else:
            begun = [], (token - zero) * step
    return parts, begun


def _ban_from(first: int) -> rules.Rule:
    def rule(scores: Tensor, seen: Tensor, written: int) -> None:
        scores[:, first:] = -torch.inf

    return rule


def timestamp_rule(zero: int, end: int) -> rules.Rule:
    """A segment is a timestamp, text and a later timestamp, and none starts before the last has ended."""

    def rule(scores: Tensor, seen: Tensor, written: int) -> None:
        for row, tokens in zip(scores, seen[:, seen.shape[1] - written :].tolist(), strict=True):
            stamps = [token for token in tokens if token >= zero]
            if not tokens:
                row[:zero] = row[zero + _LATEST_START + 1 :] = -torch.inf
            elif len(stamps) % 2 == 0:  # Between segments.
                row[:end] = row[zero : stamps[-1]] = -torch.inf
            else:
                row[zero : None if tokens[-1] >= zero else stamps[-1] + 1] = -torch.inf
            # The right time is shared among many tokens, so they count together.
            if row[zero:].logsumexp(0) > row[:zero].max():
                row[:zero] = -torch.inf
        rules.renormalise(scores, seen, written)

    return rule
