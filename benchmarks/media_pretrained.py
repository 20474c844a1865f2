"""Whisper and ViT beside transformers, and Whisper on a long recording and on silence.

python benchmarks/media_pretrained.py whisper talk silence vit
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import jiwer
import made
import numpy as np
import soundfile
import torch
import transformers
from common import DATA, row, run

import zhuyi
from zhuyi.text.words import plain_words

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.support.parity import vit_gap, whisper_gaps

WHISPERS = ("openai/whisper-tiny", "openai/whisper-base")


def whisper(_: Path) -> None:
    """From the file to the text, one recording at a time. The two take turns, and each time is a median of three."""
    row("Model", "Features", "Logits", "Same text", "Language", "zhuyi s", "transformers s", "Ratio")
    for name in WHISPERS:
        files, ours = list(made.speech_samples()), zhuyi.load(name, device="cpu")
        theirs = transformers.WhisperForConditionalGeneration.from_pretrained(name)
        processor = transformers.WhisperProcessor.from_pretrained(name)
        gaps = np.max([whisper_gaps(ours, theirs, processor.feature_extractor, file) for file in files], 0)

        def their_text(file, language, theirs=theirs, processor=processor):
            inputs = processor(soundfile.read(file)[0], sampling_rate=16_000, return_tensors="pt")
            ids = theirs.generate(**inputs, language=language, task="transcribe")
            return processor.batch_decode(ids, skip_special_tokens=True)[0].strip()

        for language in (None, "en"):
            texts, seconds = {}, {ours.transcribe: [], their_text: []}
            for transcribe in [*seconds] * 3:
                began = time.perf_counter()
                texts[transcribe] = [transcribe(file, language=language) for file in files]
                seconds[transcribe].append(time.perf_counter() - began)
            same, (own, other) = sum(map(str.__eq__, *texts.values())), map(statistics.median, seconds.values())
            times = f"{own:.2f}", f"{other:.2f}", f"{other / own:.2f}"
            row(name, *(f"{gap:.0e}" for gap in gaps), f"{same} of {len(files)}", language or "detected", *times)


def talk(scratch: Path) -> None:
    """A sentence is lost or doubled if three words in a row are missing or added."""
    row(
        "Model", "Minutes", "Sentences", "Lost", "Doubled", "WER", "Words in their sentence's time", "Wall s", "Peak MB"
    )
    for name, minutes in ((WHISPERS[0], 2), *((name, 10) for name in WHISPERS)):
        zhuyi.load(name)  # A download would count in its time and memory.
        said = made.talk(file := scratch / "talk.wav", 60 * minutes)
        result = run("transcribe", name, file, "--timestamps", "words")
        words = [word for segment in json.loads(result.output)["segments"] for word in segment["words"]]
        heard = [(part, (it["start"] + it["end"]) / 2) for it in words for part in plain_words(it["text"])]
        wanted = [(word, start, end) for text, start, end in said for word in plain_words(text)]
        found = jiwer.process_words(*(" ".join(it[0] for it in side) for side in (wanted, heard)))
        [chunks], timely = found.alignments, []
        for chunk in (it for it in chunks if it.type == "equal"):
            pairs = zip(wanted[chunk.ref_start_idx : chunk.ref_end_idx], heard[chunk.hyp_start_idx :], strict=False)
            timely += [start <= middle <= end for (_, start, end), (_, middle) in pairs]
        lost = sum(it.type == "delete" and it.ref_end_idx - it.ref_start_idx > 2 for it in chunks)
        doubled = sum(it.type == "insert" and it.hyp_end_idx - it.hyp_start_idx > 2 for it in chunks)
        costs = f"{result.seconds:.0f}", f"{result.megabytes:.0f}"
        row(name, minutes, len(said), lost, doubled, f"{found.wer:.3f}", f"{np.mean(timely):.3f}", *costs)


def silence(scratch: Path) -> None:
    generator, times = np.random.default_rng(0), np.arange(40 * 16_000) / 16_000
    noise = generator.normal(size=len(times))
    sounds = {"zeros": 0 * noise, "hiss": 0.002 * noise, "loud noise": 0.1 * noise}
    sounds |= {"hum": 0.05 * np.sin(2 * np.pi * 50 * times) + 0.001 * noise}
    sounds |= {
        "waves": 0.03 * noise * (1.2 + np.sin(times)),
        "clicks": 0.3 * noise * (times % 1.3 < 0.01) + 0.001 * noise,
    }
    row("Model", *sounds)
    for name in WHISPERS:
        for label, sound in sounds.items():
            soundfile.write(scratch / f"{label}.wav", sound, 16_000)
        row(name, *map(repr, zhuyi.load(name).transcribe([scratch / f"{label}.wav" for label in sounds])))


def vit(_: Path) -> None:
    name, files = "google/vit-base-patch16-224", sorted((DATA / "coco_captions" / "images").iterdir())[:20]
    ours, theirs = zhuyi.load(name, device="cpu"), transformers.ViTForImageClassification.from_pretrained(name)
    processor = transformers.ViTImageProcessorPil.from_pretrained(name)
    row(name, f"{len(files)} photographs", f"{max(vit_gap(ours, theirs, processor, file) for file in files):.0e}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (whisper, talk, silence, vit)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore", zhuyi.InputWarning)
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        for part in parser.parse_args().parts:
            parts[part](Path(folder))
