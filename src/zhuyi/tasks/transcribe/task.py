"""Speech recognition. A recording that is longer than the model's window is cut into chunks at its pauses."""

import functools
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
from zhuyi.search.hypothesis import Hypothesis
from zhuyi.tasks.base import Evaluation, Record, Replay
from zhuyi.tasks.generative import Outputs
from zhuyi.tasks.media import FILES_AT_ONCE, MediaToTextTask, load_files, path_for_trace, refuse_unreadable
from zhuyi.tasks.metrics import error_counts, error_rates
from zhuyi.tasks.transcribe.timestamps import Word, align_words
from zhuyi.text.language_tags import parse_locale
from zhuyi.tokenization.base import SpecialTokens, Tokens
from zhuyi.views.media_axes import sound_axis

_PAUSE_BETWEEN_SEGMENTS = 3 * RATE // 2  # In samples.
_LANGUAGE_SAMPLE_CHUNKS = 5


class Chunk(NamedTuple):
    """A part of a recording."""

    number: int
    """The number of the input that it is from."""
    offset: int
    """The sample of the recording at which it starts."""
    samples: Floats

    @property
    def seed_key(self) -> tuple[int, int]:
        return self.number, self.offset

    def part(self, start: int, end: int) -> "Chunk":
        return Chunk(self.number, self.offset + start, self.samples[start:end])


class TimedTokens(NamedTuple):
    """The tokens of one segment of a transcript, and the samples at which it starts and ends."""

    tokens: list[int]
    start: int
    end: int


class ChunkTranscript(NamedTuple):
    """What the model recognized in one chunk."""

    hypotheses: list[Hypothesis]
    segments: list[Record]
    passed_over: Sequence[Record] = ()
    """The times of sounds that gave no words."""
    was_retried: bool = False
    """Whether it was decoded a second time, with repeats banned."""

    @classmethod
    def empty(cls, chunk: Chunk) -> Self:
        """Return the transcript of a chunk with no words. Unless it is inaudible, it counts as passed over."""
        if not is_audible(chunk.samples):
            return cls([], [])
        times = {"start": _to_seconds(chunk.offset), "end": _to_seconds(chunk.offset + len(chunk.samples))}
        return cls([], [], [times])


class Transcriber(MediaToTextTask[TranscribeOptions]):
    """Transcribes audio files with an encoder-decoder. `WhisperTranscriber` adds what is particular to Whisper."""

    name = "transcribe"

    def __init__(self, model: LoadedModel, options: TranscribeOptions) -> None:
        super().__init__(model, options)
        self.extractor = cast(LogMelExtractor, model.feature_extractor)
        max_positions = model.profile.longest if model.profile else self.extractor.longest
        self.window = self.extractor.step * max_positions
        """The most samples that the model takes at once."""
        self.language = model.languages[0]
        if options.timestamps and options.results > 1:
            raise InputError("Timestamps and subtitles are for one transcript, so they take no --n-best or --samples.")
        self._check_options()

    def _check_options(self) -> None:
        own_language = self.language or self.options.language
        for requested in (self.options.language, target_language(self.options)):
            if requested is not None and requested != own_language:
                raise InputError(f"{self.model.name} only transcribes the language that it was trained on.")
        if self.options.timestamps == "words":
            self.model.require_attention("it cannot tell the times of words")

    @property
    def needs_records(self) -> bool:
        return super().needs_records or self.options.timestamps is not None

    @property
    def has_alignment_heads(self) -> bool:
        """Whether the checkpoint lists the heads that align with the audio, which makes word timestamps reliable."""
        return bool(self.generator.generation.alignment_heads)

    def records(self, inputs: Sequence[Any], numbers: Sequence[int]) -> list[Record]:
        records = []
        for start in range(0, len(inputs), FILES_AT_ONCE):
            batch = slice(start, start + FILES_AT_ONCE)
            records += self._transcribe_files(inputs[batch], numbers[batch])
        return records

    def _transcribe_files(self, inputs: Sequence[Any], numbers: Sequence[int]) -> list[Record]:
        """Transcribe the files that fit one window as a batch, and then each longer one by itself."""
        files = list(load_files(inputs, self._samples_if_short))
        short_recordings = [
            Chunk(number, 0, audio)
            for (audio, _), number in zip(files, numbers, strict=True)
            if isinstance(audio, np.ndarray)
        ]
        short_transcripts = iter(self._transcribe_chunks(short_recordings))

        records = []
        for (audio, file_record), number in zip(files, numbers, strict=True):
            if audio is None:
                transcripts = None
            elif isinstance(audio, Path):  # A later part of the file may yet turn out to be unreadable.
                [(transcripts, file_record)] = load_files([audio], functools.partial(self._transcribe_long, number))
            else:
                transcripts = [next(short_transcripts)]
            records.append(self._record(transcripts) | file_record)
        return records

    def _open(self, path: Path) -> AudioStream:
        return AudioStream(path, self.options.limit)

    def _samples_if_short(self, path: Path) -> Floats | Path:
        """Return a file's samples if they fit one window, or else its path."""
        samples = self._open(path).ahead(self.window + 1)
        return samples if len(samples) <= self.window else path

    def _transcribe_long(self, number: int, path: Path) -> list[ChunkTranscript]:
        """Transcribe a recording of any length, without holding all of it in memory."""
        chunks = self._cut_at_pauses(self._open(path), number)
        transcripts = []
        while batch := list(itertools.islice(chunks, FILES_AT_ONCE)):
            transcripts += self._transcribe_chunks(batch)
        return transcripts

    def _cut_at_pauses(self, stream: AudioStream, number: int) -> Iterator[Chunk]:
        """Yield chunks that fit the window. Each ends at the quietest point of the window's second half."""
        while len(samples := stream.ahead(self.window + 1)):
            length = len(samples)
            if length > self.window:
                length = max(1, quietest(samples, self.window // 2, self.window))
            yield Chunk(number, stream.place, samples[:length])
            stream.advance(length)

    def _transcribe_chunks(self, chunks: Sequence[Chunk]) -> list[ChunkTranscript]:
        """Decode chunks as a batch, with their long pauses shortened. Silent ones are not decoded."""
        speech = {}
        for index, chunk in enumerate(chunks):
            samples = amplify_quiet_speech(chunk.samples)
            if not is_silent(samples):
                speech[index] = ShortenedAudio(samples)
        features = {index: self.extractor.vectors(audio.samples) for index, audio in speech.items()}
        seed_keys = [chunks[index].seed_key for index in speech]
        generated = iter(self.generator.generate(Vectors.of(features.values()), seed_keys))

        has_attention = "cross" in self.model.module.attentions()
        transcripts = []
        for index, chunk in enumerate(chunks):
            if index not in speech:
                transcripts.append(ChunkTranscript.empty(chunk))
                continue
            audio = speech[index]
            hypotheses = next(generated)
            needs_word_times = self.options.timestamps or audio.has_long_pause(0, len(audio.samples))
            memory = self._encode_audio(features[index]) if needs_word_times and has_attention else None
            whole = TimedTokens(hypotheses[0].tokens, 0, len(audio.samples))
            segments = self._segment_records([whole], audio, chunk.offset, memory, self.generator.decoder_prompt)
            transcripts.append(ChunkTranscript(hypotheses, segments))
        return transcripts

    @torch.inference_mode()
    def _encode_audio(self, features: Floats) -> Memory | None:
        with self.model.running(self.options.ablate):
            batch = self.model.padded(Vectors.of([features]), np.array([0]), SpecialTokens())
            return self.generator.module.encode(batch)

    def _segment_records(
        self,
        segments: Sequence[TimedTokens],
        audio: ShortenedAudio,
        offset: int,
        memory: Memory | None,
        prompt: Sequence[int],
    ) -> list[Record]:
        """Build the records of the segments of `audio`, which starts at the sample `offset` of its recording.

        Each is trimmed to its speech. Given the encoder's `memory`, each also gets its words, and is split at long
        pauses. `prompt` is what the decoder read before the text.
        """
        all_tokens = [token for segment in segments for token in segment.tokens]
        weights = self._cross_attention(all_tokens, memory, prompt) if all_tokens and memory else None
        length = len(audio.samples)
        records = []
        first_row = 0
        for ids, start, end in segments:
            start, end = audio.activity.snapped(min(start, length), min(end, length))
            speech_start, speech_end = audio.activity.trimmed(start, end)
            if weights is None:
                records.append(_timed_record(self.model.target.decode(ids), speech_start, speech_end, audio, offset))
                continue
            tokens = self.model.target.decode_with_offsets(ids)
            rows = weights[:, first_row : first_row + len(ids) + 1]
            first_row += len(ids)
            words = align_words(tokens, rows, self.extractor.step, audio.activity, start, end)
            if self.has_alignment_heads or audio.has_long_pause(speech_start, speech_end):
                for group in _split_at_pauses(words, audio):
                    records.append(_record_with_words(tokens, group, group[0].start, group[-1].end, audio, offset))
            elif words:
                records.append(_record_with_words(tokens, words, speech_start, speech_end, audio, offset))
        return [record for record in records if record["text"]]

    @torch.inference_mode()
    def _cross_attention(self, ids: list[int], memory: Memory | None, prompt: Sequence[int]) -> Floats:
        """Return `[heads, tokens + 1, positions]` for the alignment heads, or else for the upper half of the layers."""
        decoder = self.generator.module.decoder
        tokens = torch.tensor([[*prompt, *ids]], device=self.model.module.device)
        with self.model.running(self.options.ablate):
            attention = decoder(tokens, decoder.start(memory), attention=True).attention
        weights = attention[:, 0, :, len(prompt) - 1 :]  # [layers, heads, tokens + 1, positions]
        if alignment_heads := self.generator.generation.alignment_heads:
            weights = torch.stack([weights[layer, head] for layer, head in alignment_heads])
        else:
            weights = weights[len(weights) // 2 :].flatten(0, 1)
        return weights.float().cpu().numpy()

    def _record(self, transcripts: list[ChunkTranscript] | None) -> Record:
        """Join the transcripts of a recording's chunks. None stands for a blank input or an unreadable file."""
        was_read = transcripts is not None
        transcripts = transcripts or []
        flags: set[str] = set()
        chunk_outputs: list[Outputs] = []
        for transcript in transcripts:
            if transcript.was_retried:
                flags.add("written_again")
            if outputs := [(self.text(hypothesis), hypothesis) for hypothesis in transcript.hypotheses]:
                best_text, best = outputs[0]
                flags |= self.output_flags("", best_text, best) - {"empty"}
                if best_text:
                    chunk_outputs.append(outputs)
        passed_over = [times for transcript in transcripts for times in transcript.passed_over]
        if was_read and not chunk_outputs:
            flags.add("no_speech")
        if chunk_outputs and passed_over:
            flags.add("passed_over")
        if self.model.is_from_scratch and len(transcripts) > 1:
            flags.add("in_pieces")

        segments = [segment for transcript in transcripts for segment in transcript.segments]
        _remove_overlaps(segments)
        _remove_overlaps([word for segment in segments for word in segment.get("words", ())])
        if self.options.timestamps != "words":
            segments = [{key: segment[key] for key in ("text", "start", "end")} for segment in segments]

        first_texts = [text for (text, _), *_ in chunk_outputs[:_LANGUAGE_SAMPLE_CHUNKS]]
        separator = " " if is_spaced(language_of_text(first_texts)) else ""
        record = self.record(chunk_outputs, flags, separator)
        language = self.language if chunk_outputs else None
        return record | {"language": language, "segments": segments, "passed_over": passed_over}

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        records = self.predict_for_evaluation([example.text("audio") for example in examples])
        refuse_unreadable(records)
        outputs = [record["text"] for record in records]
        references = [example.text("transcript") for example in examples]
        scores = error_rates(outputs, references) | {"examples": len(examples)}
        return Evaluation(scores, records, lambda: error_counts(outputs, references))

    def replay(self, text: str, target: str | None) -> Replay:
        """Prepare the first window of a recording for a trace."""
        path = path_for_trace(text)
        samples = self._open(path).ahead(self.window + 1)
        if is_silent(samples):
            raise InputError(f"{path} begins with silence or a steady noise, so there is nothing to trace.")
        if len(samples) > self.window:
            warn(f"The trace is of the first {self.window / RATE:.3g} s of {path}, which the model takes at once.")
            samples = samples[: self.window]
        features = self.extractor.vectors(samples)
        positions = self.model.module.config.source_positions or len(features)
        return self.replay_features(features, sound_axis(path.name, samples, self.extractor.step, positions), target)


def target_language(options: TranscribeOptions) -> str | None:
    """Return the code of `--target-lang`. A script is refused, since no speech model can be told one."""
    if not options.target_lang:
        return None
    locale = parse_locale(options.target_lang)
    if locale.script or (locale.language == "zh" and locale.region):
        raise InputError(f"A transcript's script cannot be chosen, so --target-lang cannot be {options.target_lang!r}.")
    return require_language(options.target_lang)


def _to_seconds(sample: int) -> float:
    return round(sample / RATE, 2)


def _timed_record(text: str, start: int, end: int, audio: ShortenedAudio, offset: int) -> Record:
    """Build the record of a segment or a word, turning samples of `audio` into seconds of the whole recording."""
    return {
        "text": " ".join(text.split()),
        "start": _to_seconds(offset + audio.in_source(start)),
        "end": _to_seconds(offset + audio.in_source(end)),
    }


def _record_with_words(
    tokens: Tokens, words: Sequence[Word], start: int, end: int, audio: ShortenedAudio, offset: int
) -> Record:
    text = tokens.text[words[0].characters.start : words[-1].characters.stop]
    record = _timed_record(text, start, end, audio, offset)
    record["words"] = [
        _timed_record(tokens.text[word.characters], word.start, word.end, audio, offset) for word in words
    ]
    return record


def _split_at_pauses(words: Sequence[Word], audio: ShortenedAudio) -> list[list[Word]]:
    """Group the words that no long pause separates."""
    if not words:
        return []
    groups = [[words[0]]]
    for previous, word in itertools.pairwise(words):
        if audio.in_source(word.start) - audio.in_source(previous.end) >= _PAUSE_BETWEEN_SEGMENTS:
            groups.append([])
        groups[-1].append(word)
    return groups


def _remove_overlaps(records: Sequence[Record]) -> None:
    """Delay each record's start, in place, to the end of the one before. Neighbouring windows overlap a little."""
    for previous, record in itertools.pairwise(records):
        record["start"] = min(max(record["start"], previous["end"]), record["end"])
