"""Toy recordings and images."""

import itertools
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from tests.support import write

PITCHES = {"low": 300, "high": 2500}
COLOURS = {"red": (220, 0, 0), "blue": (0, 0, 220)}


def tones(text, rate=16_000, gap=0.08):
    """A swelling tone of a fifth of a second for each word."""
    times = np.arange(rate // 5) / rate
    words = (0.3 * np.sin(2 * np.pi * PITCHES[word] * times) * np.hanning(len(times)) for word in text.split())
    return np.concatenate([part for word in words for part in (word, np.zeros(int(rate * gap)))])


def recording(name, text="low high", rate=16_000, gap=0.08):
    soundfile.write(name, np.pad(tones(text, rate, gap), (int(rate * max(0, gap - 0.1)), 0)), rate)
    return Path(name)


def recordings():
    """A table of them, in a folder of its own."""
    Path("sounds").mkdir(exist_ok=True)
    texts = [" ".join(words) for count in (1, 2) for words in itertools.product(PITCHES, repeat=count)]
    kinds = enumerate(itertools.product(texts, (0.02, 0.08, 0.15, 0.25)))
    rows = (f"{recording(f'sounds/{number}.wav', text, gap=gap).name}\t{text}\n" for number, (text, gap) in kinds)
    return write("sounds/all.tsv", "path\ttranscript\n" + "".join(rows))


def picture(name, colour="red", side="left", paper=255):
    pixels = np.full((30, 40, 3), paper, np.uint8)
    pixels[8:22, slice(2, 16) if side == "left" else slice(24, 38)] = COLOURS[colour]
    Image.fromarray(pixels).save(name)
    return Path(name)


def pictures():
    Path("images").mkdir(exist_ok=True)
    kinds = enumerate(list(itertools.product(COLOURS, ("left", "right"))) * 4)
    rows = (f"{picture(f'images/{number}.png', *kind, 255 - number).name},{' '.join(kind)}\n" for number, kind in kinds)
    return write("images/all.csv", "image,caption\n" + "".join(rows))
