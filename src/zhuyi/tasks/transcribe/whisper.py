"""Transcription with Whisper: its prompt, its 30-second windows and its timestamp tokens (Radford et al., 2022)."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from zhuyi.config.options import TranscribeOptions
from zhuyi.data.media.audio import RATE
from zhuyi.data.media.pauses import is_silent, quietest
from zhuyi.data.media.voice_activity import ShortenedAudio, Span, VoiceActivity, amplify_quiet_speech
from zhuyi.errors import InputError
from zhuyi.inference.flags import loops
from zhuyi.inference.model import LoadedModel
from zhuyi.inference.whisper_prompt import WhisperTokens
from zhuyi.models.protocol import Memory
from zhuyi.search import rules
from zhuyi.search.hypothesis import Hypothesis
from zhuyi.tasks.base import Record, Replay
from zhuyi.tasks.media import path_for_trace
from zhuyi.tasks.transcribe.task import Chunk, ChunkTranscript, TimedTokens, Transcriber, target_language
from zhuyi.text.language_tags import is_same_language

_MAX_INITIAL_TIMESTAMP = 50  # In steps of 20 ms.
# A window has no speech if the no-speech token is this likely and the text is unlikely, or if it is near certain.
_NO_SPEECH_THRESHOLD = 0.6
_CERTAIN_NO_SPEECH_THRESHOLD = 0.85
_LOG_PROBABILITY_THRESHOLD = -1.0  # For each token.
_EDGE = RATE  # Samples at the end of a window, in which a word may be cut off.
_TIMESTAMP_TOLERANCE = RATE // 2  # Samples.
# The rates of real speech. A short utterance may have some tokens more.
_MIN_TOKENS_PER_SECOND = 1.5
_MAX_TOKENS_PER_SECOND = 8
_EXTRA_TOKENS = 20
_MIN_UTTERANCE_SECONDS = 0.6  # Of voice. A cough or a filler has less.
_NO_REPEAT_NGRAM_SIZE = 4  # For the retry of an output that loops.
_RECOVERY_ROUNDS = 2


class OpenSegment(NamedTuple):
    """A segment that has its first timestamp, in samples, and not yet its last."""

    tokens: list[int]
    start: int


class WhisperTranscriber(Transcriber):
    """Transcribes window by window, each starting where the last one's complete segments ended.

    A recording of one window is decoded without timestamps unless they are asked for, since the text is better so.
    `self.language` is that of the recording in progress, and is set anew for each.
    """

    def __init__(self, model: LoadedModel, options: TranscribeOptions) -> None:
        self._specials = WhisperTokens.of(model)
        self._no_timestamps_token = self._specials.untimed
        self._no_speech_token = self._no_timestamps_token - 1
        self._first_timestamp = self._no_timestamps_token + 1
        super().__init__(model, options)
        self.prompt = " "
        self._ban_special_tokens(stop=self._first_timestamp)

    def _ban_special_tokens(self, stop: int) -> None:
        """Ban the tokens after the end token and before `stop`."""
        banned = (*self.generator.generation.banned, *range(self._specials.end + 1, stop))
        self.generator.generation = self.generator.generation.model_copy(update={"banned": banned})

    def _check_options(self) -> None:
        self._given_language = self.options.language and self._specials.code(self.options.language)
        target = target_language(self.options)
        spoken = self.options.language if self._specials.languages else "en"
        self._translates = target is not None and not is_same_language(target, spoken or "")
        if not self._translates:
            return
        if target != "en":
            raise InputError(
                "Whisper translates only into English (--target-lang en). --language names what is spoken."
            )
        # Turbo and the distilled models have a pruned decoder, which was retrained on transcription alone.
        config = self.model.module.config
        if config.decoder_layers < config.encoder_layers:
            raise InputError(
                f"{self.model.name} is a turbo or distilled Whisper, which was not trained to translate. "
                "Leave out --target-lang, or take openai/whisper-medium or openai/whisper-large-v3."
            )

    def _samples_if_short(self, path: Path) -> Path:
        return path  # Each recording may have its own language, and so its own prompt.

    def _transcribe_long(self, number: int, path: Path) -> list[ChunkTranscript]:
        stream = self._open(path)
        self.language = self._given_language if self._specials.languages else "en"
        transcripts = []
        while len(samples := stream.ahead(self.window + 1)):
            is_last = len(samples) <= self.window
            is_timed = bool(self.options.timestamps) or stream.place > 0 or not is_last
            window = Chunk(number, stream.place, samples[: self.window])
            window_transcripts, consumed = self._transcribe_window(window, is_timed, is_last)
            transcripts += window_transcripts
            stream.advance(consumed)
        return transcripts

    def _transcribe_window(self, window: Chunk, is_timed: bool, is_last: bool) -> tuple[list[ChunkTranscript], int]:
        """Return the transcripts of a window, and how many of its samples they cover."""
        chunk = window._replace(samples=amplify_quiet_speech(window.samples))
        pauses = [] if is_last else VoiceActivity.of(chunk.samples).long_pauses()
        if pauses:
            first_pause_start, first_pause_end = pauses[0]
            if first_pause_start <= _TIMESTAMP_TOLERANCE:  # Skip it, so that the next window holds more speech.
                return [ChunkTranscript.empty(window.part(0, first_pause_end))], first_pause_end
            _, last_pause_end = pauses[-1]
            if last_pause_end > len(chunk.samples) / 2:  # A chunk that ends in a pause cuts no word.
                chunk = chunk.part(0, last_pause_end)
                is_last = True
        transcript, consumed = self._transcribe_once(chunk, is_timed, is_last)
        if not transcript.hypotheses:
            return [ChunkTranscript.empty(window.part(0, consumed))], consumed
        return self._recover_skipped(transcript, chunk.part(0, consumed), is_timed, _RECOVERY_ROUNDS), consumed

    def _recover_skipped(
        self, transcript: ChunkTranscript, chunk: Chunk, is_timed: bool, rounds: int
    ) -> list[ChunkTranscript]:
        """Recover speech that a chunk's transcript has no words for. Whisper often skips a change of speaker.

        If such a stretch gives words alone, the stretches around it are decoded again too, so that no word is
        doubled. This recurses for so many `rounds`. What then remains is reported as passed over.
        """
        if not transcript.segments:
            return [transcript]

        def transcribe_alone(start: int, end: int) -> ChunkTranscript:
            return self._transcribe_once(chunk.part(start, end), is_timed, is_last=True)[0]

        recognized = transcript.segments
        if self.has_alignment_heads:  # A segment's timestamps may span speech that it leaves out.
            recognized = [word for segment in recognized for word in segment["words"]]
        activity = VoiceActivity.of(chunk.samples)
        recovered: dict[Span, ChunkTranscript] = {}
        passed_over: list[Record] = []
        for start, end in _skipped_speech(recognized, activity, chunk):
            attempt = transcribe_alone(start, end) if rounds else None
            if attempt and _is_plausible_speech(attempt, activity.voiced_seconds(start, end)):
                recovered[start, end] = attempt
            else:
                passed_over += ChunkTranscript.empty(chunk.part(start, end)).passed_over
        if not recovered:
            return [transcript._replace(passed_over=passed_over)]

        cuts = sorted({0, *itertools.chain.from_iterable(recovered), len(chunk.samples)})
        transcripts = []
        for start, end in itertools.pairwise(cuts):
            part_transcript = recovered.get((start, end)) or transcribe_alone(start, end)
            transcripts += self._recover_skipped(part_transcript, chunk.part(start, end), is_timed, rounds - 1)
        return transcripts

    def _transcribe_once(self, chunk: Chunk, is_timed: bool, is_last: bool) -> tuple[ChunkTranscript, int]:
        """Decode a chunk. Return its transcript, and how many of its samples that covers.

        Unless it `is_last`, the chunk may end within a word, so its end is left to the next one.
        """
        audio = ShortenedAudio(chunk.samples)
        samples = audio.samples
        if is_silent(chunk.samples) or is_silent(samples):
            return _without_speech(chunk, is_last)
        with torch.inference_mode(), self.model.running(self.options.ablate):
            memory = self._encode_audio(self.extractor.vectors(samples))
            hypotheses, language, was_retried = self._decode(memory, chunk.seed_key, is_timed, len(samples) / RATE)
        if not hypotheses:
            return _without_speech(chunk, is_last)
        self.language = language

        best = hypotheses[0]
        if is_timed:
            segments, consumed = self._complete_segments(best, audio, is_last)
        else:
            segments = [TimedTokens(best.tokens, 0, len(samples))]
            consumed = len(samples)
        # Whisper makes up words for silence.
        segments = [
            segment
            for segment in segments
            if not is_silent(samples[max(0, segment.start - _EDGE) : segment.end + _EDGE])
        ]
        if is_timed:  # The other hypotheses would cover other samples, so they are dropped.
            tokens = [token for segment in segments for token in segment.tokens]
            hypotheses = [dataclasses.replace(best, tokens=tokens, ended=best.ended or len(segments) > 1)]
        records = self._segment_records(segments, audio, chunk.offset, memory, self._decoder_prompt(language))
        return ChunkTranscript(hypotheses, records, was_retried=was_retried), audio.in_source(consumed)

    def _complete_segments(
        self, best: Hypothesis, audio: ShortenedAudio, is_last: bool
    ) -> tuple[list[TimedTokens], int]:
        """Return the segments that the window's end has not cut, and the sample at which the next window begins."""
        samples = audio.samples
        length = len(samples)
        segments, open_segment = parse_segments(best.tokens, self._first_timestamp, self.extractor.step)
        rest = [TimedTokens(open_segment.tokens, open_segment.start, length)] if open_segment else []
        # A lone timestamp after the last segment says that more speech begins there.
        announces_more = bool(segments) and open_segment is not None and not open_segment.tokens
        if is_last and best.ended and not announces_more:
            return segments + rest, length

        if not is_last and len(segments) > 1:
            # Whisper closes a segment that the window has cut, too early, and makes up its end.
            last_end = segments[-1].end
            is_closed = open_segment is not None or is_silent(samples[last_end:])
            if not is_closed or last_end >= length - _EDGE:
                segments = segments[:-1]
            # Its timestamps are most exact at a pause, so stop at the last one in the second half, if any.
            for count in range(len(segments), 0, -1):
                end = segments[count - 1].end
                if end > length / 2 and audio.activity.pauses_at(end):
                    segments = segments[:count]
                    break
        if not segments or segments[-1].end < _EDGE:  # Starting again from there would make no progress.
            return segments + rest, length
        end = segments[-1].end
        return segments, min(length, quietest(samples, end - _TIMESTAMP_TOLERANCE, end + _TIMESTAMP_TOLERANCE))

    def _decoder_prompt(self, language: str | None) -> tuple[int, ...]:
        """Return the start, language, task and no-timestamps tokens. An English-only model has only the outer two."""
        return (self._specials.start, *self._specials.prompt(language, self._translates), self._no_timestamps_token)

    def _first_step(self, memory: Memory | None) -> tuple[Any, float, str | None]:
        """Feed the decoder the start token. Return its state, the probability of no speech, and the language."""
        decoder = self.generator.module.decoder
        state = decoder.start(memory)
        start = torch.tensor([[self._specials.start]], device=self.model.module.device)
        probabilities = decoder.logits(decoder(start, state).states[0, 0]).float().softmax(0).cpu()
        language_tokens = self._specials.languages
        detected = max(language_tokens, key=lambda code: float(probabilities[language_tokens[code]]), default="en")
        return state, float(probabilities[self._no_speech_token]), self.language or detected

    def _decode(
        self, memory: Memory | None, seed_key: tuple[int, int], is_timed: bool, seconds: float
    ) -> tuple[list[Hypothesis], str | None, bool]:
        """Return the n best hypotheses (none if nobody speaks), the language, and whether a loop caused a retry."""
        state, no_speech_probability, language = self._first_step(memory)
        if no_speech_probability > _CERTAIN_NO_SPEECH_THRESHOLD:
            return [], None, False
        hypotheses = self._search(state, memory, language, seed_key, is_timed, [])

        # People repeat themselves too, but no faster than they can speak.
        best = hypotheses[0]
        has_plausible_length = best.ended and len(best.tokens) < _EXTRA_TOKENS + _MAX_TOKENS_PER_SECOND * seconds
        needs_retry = not has_plausible_length and loops(self.text(best))
        if needs_retry:
            state, _, _ = self._first_step(memory)  # Search has changed the state.
            no_repeat = rules.no_repeat(_NO_REPEAT_NGRAM_SIZE)
            hypotheses = self._search(state, memory, language, seed_key, is_timed, [no_repeat])

        is_unlikely = _mean_log_probability(hypotheses[0]) < _LOG_PROBABILITY_THRESHOLD
        if is_unlikely and no_speech_probability > _NO_SPEECH_THRESHOLD:
            return [], language, needs_retry
        return hypotheses[: self.options.results], language, needs_retry

    def _search(
        self,
        state: Any,
        memory: Memory | None,
        language: str | None,
        seed_key: tuple[int, int],
        is_timed: bool,
        extra_rules: Sequence[rules.Rule],
    ) -> list[Hypothesis]:
        """Decode from the `state` that `_first_step` returned."""
        prompt = self._decoder_prompt(language)
        max_tokens = self.model.context - len(prompt)
        max_tokens = min(self.generator.generation.max_tokens or max_tokens, max_tokens)
        if is_timed:
            prompt = prompt[:-1]  # Without the no-timestamps token.
            rule = timestamp_rule(self._first_timestamp, self._specials.end)
        else:
            rule = _ban_timestamps(self._first_timestamp)
        unread = prompt[1:]
        if not unread:  # Search needs a token to read, so it starts again from the start token.
            state = self.generator.module.decoder.start(memory)
            unread = prompt
        tokens = torch.tensor([unread], device=self.model.module.device)
        backend = self.generator.torch_backend()
        search = backend.search(state, tokens, max_tokens, memory.valid if memory else None, *extra_rules, rule)
        [hypotheses] = backend.finish(search, [self.generator.plan(max_tokens, seed_key)])
        return hypotheses

    @torch.inference_mode()
    def detect(self, path: Path) -> str | None:
        """Return the language that is spoken in the first window of a recording."""
        features = self.extractor.vectors(self._open(path).ahead(self.window))
        _, _, language = self._first_step(self._encode_audio(features))
        return language

    def replay(self, text: str, target: str | None) -> Replay:
        # A trace decodes with other settings, which must not outlast it. So another instance makes it.
        return WhisperTranscriber(self.model, self.options)._replay_without_timestamps(text, target)

    def _replay_without_timestamps(self, text: str, target: str | None) -> Replay:
        self.language = self._given_language
        vocabulary_size = len(self.generator.module.decoder.output_layer[0])
        self._ban_special_tokens(stop=vocabulary_size)
        self.generator.decoder_prompt = self._decoder_prompt(self.detect(path_for_trace(text)))
        return super().replay(text, target)


def _without_speech(chunk: Chunk, is_last: bool) -> tuple[ChunkTranscript, int]:
    """Return an empty transcript, and how many samples it covers: up to a quiet point, since a word may follow."""
    length = len(chunk.samples)
    consumed = length if is_last else quietest(chunk.samples, length - 2 * _EDGE, length)
    return ChunkTranscript.empty(chunk.part(0, consumed)), consumed


def _mean_log_probability(hypothesis: Hypothesis) -> float:
    return hypothesis.log_probability / (len(hypothesis.tokens) + 1)


def _skipped_speech(recognized: Sequence[Record], activity: VoiceActivity, chunk: Chunk) -> Iterator[Span]:
    """Yield the spans of a chunk's speech that lie between the words or segments that were `recognized`."""
    length = len(chunk.samples)

    def to_sample(seconds: float) -> int:
        return max(0, round(seconds * RATE) - chunk.offset)

    gap_starts = [0, *(to_sample(record["end"]) for record in recognized)]
    gap_ends = [*(to_sample(record["start"]) for record in recognized), length]
    previous_end = 0
    for gap_start, gap_end in zip(gap_starts, gap_ends, strict=True):
        if activity.voiced_seconds(max(previous_end, gap_start), gap_end) < _MIN_UTTERANCE_SECONDS:
            continue
        start = activity.best_cut(gap_start) if gap_start else 0
        end = activity.best_cut(gap_end) if gap_end < length else length
        if activity.voiced_seconds(start, end) < _MIN_UTTERANCE_SECONDS:  # The cuts have missed the speech.
            start = gap_start
            end = gap_end
        start = max(previous_end, start)
        end = min(length, end)
        if start < end:
            yield start, end
        previous_end = end


def _is_plausible_speech(transcript: ChunkTranscript, voiced_seconds: float) -> bool:
    """Return whether a transcript is likely and long enough. For music or noise, Whisper makes up a few words."""
    if not transcript.segments:
        return False
    best = transcript.hypotheses[0]
    is_likely = _mean_log_probability(best) >= _LOG_PROBABILITY_THRESHOLD
    return is_likely and len(best.tokens) >= _MIN_TOKENS_PER_SECOND * voiced_seconds


def parse_segments(
    tokens: Sequence[int], first_timestamp: int, step: int
) -> tuple[list[TimedTokens], OpenSegment | None]:
    """Split tokens at their timestamps, which are `step` samples apart. Return the closed segments and any open one."""
    segments = []
    current = None
    for token in tokens:
        if token < first_timestamp and current:
            current.tokens.append(token)
            continue
        time = (token - first_timestamp) * step
        if current and current.tokens:
            segments.append(TimedTokens(current.tokens, current.start, time))
            current = None
        else:
            current = OpenSegment([], time)
    return segments, current


def _ban_timestamps(first_timestamp: int) -> rules.Rule:
    def rule(scores: Tensor, history: Tensor, generated_count: int) -> None:
        scores[:, first_timestamp:] = -torch.inf

    return rule


def timestamp_rule(first_timestamp: int, end_token: int) -> rules.Rule:
    """Return a rule that allows only segments of a timestamp, text and a later timestamp, which do not overlap.

    The vocabulary has the text tokens first, then the end token and other special tokens, and then the timestamps.
    """

    def rule(scores: Tensor, history: Tensor, generated_count: int) -> None:
        generated = history[:, history.shape[1] - generated_count :].tolist()
        for row, tokens in zip(scores, generated, strict=True):
            timestamps = [token for token in tokens if token >= first_timestamp]
            if not tokens:  # The first token is an early timestamp.
                row[:first_timestamp] = -torch.inf
                row[first_timestamp + _MAX_INITIAL_TIMESTAMP + 1 :] = -torch.inf
            elif len(timestamps) % 2 == 0:  # Between segments comes no text, and no earlier timestamp.
                row[:end_token] = -torch.inf
                row[first_timestamp : timestamps[-1]] = -torch.inf
            elif tokens[-1] >= first_timestamp:  # A segment has just begun, and needs text.
                row[first_timestamp:] = -torch.inf
            else:  # A segment ends later than it began.
                row[first_timestamp : timestamps[-1] + 1] = -torch.inf
            # The probability of the right time is spread over many tokens, so they count together.
            if row[first_timestamp:].logsumexp(0) > row[:first_timestamp].max():
                row[:first_timestamp] = -torch.inf
        rules.renormalise(scores, history, generated_count)

    return rule
