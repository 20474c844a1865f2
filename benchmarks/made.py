"""Data that the benchmarks make: drawn scenes with captions, and recordings joined from shorter ones."""

import json
import random
import tarfile
from pathlib import Path

import numpy as np
import soundfile
from common import DATA, read_lines, write_lines
from PIL import Image, ImageDraw

SIDE, SHAPES = 96, ("circle", "square", "triangle", "diamond")
COLOURS = ("red", "green", "blue", "yellow", "purple", "black")
PLACES = ("top left", "top", "top right", "left", "middle", "right", "bottom left", "bottom", "bottom right")


def scenes(folder: Path, counts: dict[str, int]) -> list[Path]:
    """A table for each split. A scene has two or three shapes, and no caption occurs twice in all of them."""
    rng, seen, tables = random.Random(0), set(), []
    for split, count in counts.items():
        records = []
        while len(records) < count:
            image, phrases, boxes = Image.new("RGB", (SIDE, SIDE), "white"), [], []
            for place in sorted(rng.sample(range(9), rng.choice((2, 3)))):
                shape, colour, size = rng.choice(SHAPES), rng.choice(COLOURS), rng.randint(20, 28)
                x, y = (SIDE // 3 * cell + rng.randint(0, SIDE // 3 - size) for cell in (place % 3, place // 3))
                _draw(ImageDraw.Draw(image), shape, colour, x, y, size - 1)
                phrases.append(f"a {colour} {shape} at the {PLACES[place]}")
                boxes.append([x, y, x + size, y + size])
            if (caption := " and ".join(phrases)) not in seen:
                seen.add(caption)
                image.save(folder / (name := f"{split}-{len(records)}.png"))
                records.append(json.dumps({"image": name, "caption": caption, "boxes": boxes}))
        tables.append(write_lines(folder / f"{split}.jsonl", records))
    return tables


def _draw(pen: ImageDraw.ImageDraw, shape: str, colour: str, x: int, y: int, size: int) -> None:
    corners = {"triangle": [(0.5, 0), (1, 1), (0, 1)], "diamond": [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)]}
    if shape in corners:
        pen.polygon([(x + size * a, y + size * b) for a, b in corners[shape]], colour)
    else:
        (pen.ellipse if shape == "circle" else pen.rectangle)([x, y, x + size, y + size], colour)


def digits(folder: Path) -> dict[str, list[list[str]]]:
    """FSDD's path, transcript and speaker, by split. Takes 5 and 6 of its training split are for validation."""
    with tarfile.open(DATA / "fsdd" / "recordings.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    splits: dict[str, list[list[str]]] = {"train": [], "valid": [], "test": []}
    for *cells, split in (line.split("\t") for line in read_lines(DATA / "fsdd" / "index.tsv")[1:]):
        splits["valid" if cells[0].endswith(("_5.wav", "_6.wav")) else split].append(cells)
    return splits


def single_digits(folder: Path) -> list[Path]:
    return [
        write_lines(folder / f"{split}.tsv", ["path\ttranscript", *("\t".join(row[:2]) for row in rows)])
        for split, rows in digits(folder).items()
    ]


def digit_strings(folder: Path, counts: dict[str, int]) -> list[Path]:
    """Three to seven digits of one speaker and one split, with up to 0.15 s between them."""
    rng, tables = random.Random(0), []
    for split, rows in digits(folder).items():
        sounds, records = {row[0]: soundfile.read(folder / row[0], dtype="int16")[0] for row in rows}, []
        for number in range(counts[split]):
            speaker = rng.choice(rows)[2]
            said = rng.choices([row for row in rows if row[2] == speaker], k=rng.randint(3, 7))
            parts = [part for row in said for part in (np.zeros(rng.randrange(1200), np.int16), sounds[row[0]])]
            soundfile.write(folder / (name := f"{split}-{number}.wav"), np.concatenate(parts), 8000)
            spans = (np.cumsum(list(map(len, parts))) / 8000).reshape(-1, 2).tolist()
            records.append(json.dumps({"audio": name, "transcript": " ".join(row[1] for row in said), "spans": spans}))
        tables.append(write_lines(folder / f"{split}.jsonl", records))
    return tables


def speech_samples() -> dict[Path, str]:
    rows = (line.split("\t") for line in read_lines(DATA / "speech_samples" / "index.tsv")[1:])
    return {DATA / "speech_samples" / name: transcript for name, transcript, _ in rows}


def talk(path: Path, seconds: float, seed: int = 0) -> list[tuple[str, float, float]]:
    """The speech samples in random order, with up to a second between them. Gives each one's text, start and end."""
    rng, said, place = random.Random(seed), [], 0
    samples = [(soundfile.read(file, dtype="int16")[0], text) for file, text in speech_samples().items()]
    with soundfile.SoundFile(path, "w", 16_000, 1) as file:
        while place < 16_000 * seconds:
            sound, text = rng.choice([it for it in samples if not said or it[1] != said[-1][0]])
            file.write(np.concatenate([sound, gap := np.zeros(rng.randrange(16_000), np.int16)]))
            said.append((text, place / 16_000, (place + len(sound)) / 16_000))
            place += len(sound) + len(gap)
    return said
