"""The axis of an image or a recording, which carries what a view needs to show it."""

import base64
import io
import wave
from typing import TYPE_CHECKING

import numpy as np

from zhuyi.data.encodings import printable
from zhuyi.data.media import Floats
from zhuyi.data.media.recordings import RATE
from zhuyi.data.media.spectra import log_mel
from zhuyi.views.axis import Axis, Canvas

if TYPE_CHECKING:
    from PIL.Image import Image

_LARGEST_SIDE = 640


def _address(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def content_of(address: str) -> io.BytesIO:
    return io.BytesIO(base64.b64decode(address.partition(",")[2]))


def _axis(medium: str, name: str, labels: list[str], **canvas: object) -> Axis:
    values = {"medium": medium, "text": printable(name), "labels": labels, "offsets": [(0, 0)] * len(labels)}
    return Axis.parse(values | {"canvas": Canvas.parse(canvas)})


def image_axis(name: str, image: "Image", side: int, whole: bool = False) -> Axis:
    """Of `side` by `side` cells; with `whole`, after a token for the whole image."""
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    image.info.clear()  # A page is passed around, and a photograph's notes may tell where it was taken.
    image.save(content := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    labels = ["[CLS]"] * whole + [f"({row}, {column})" for row in range(side) for column in range(side)]
    return _axis(
        "image", name, labels, picture=_address("image/jpeg", content), rows=side, columns=side, first=int(whole)
    )


def sound_axis(name: str, samples: Floats, step: int, positions: int) -> Axis:
    """Each position has `step` samples. Those past the end of the sound are padding."""
    from matplotlib.image import imsave

    count = min(positions, -(-len(samples) // step))
    levels = log_mel(np.pad(samples, (0, max(0, count * step - len(samples)))), 80)
    imsave(picture := io.BytesIO(), levels.T[::-1], levels.max() - 6, cmap="Greys", format="png")
    with wave.open(sound := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())
    labels = [f"{place * step / RATE:.2f} s" for place in range(count)] + ["<pad>"] * (positions - count)
    addresses = {"picture": _address("image/png", picture), "sound": _address("audio/wav", sound)}
    return _axis("sound", name, labels, rows=1, columns=count, seconds=count * step / RATE, **addresses)
