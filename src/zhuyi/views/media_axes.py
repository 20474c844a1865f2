"""Build the axis of an image or a recording, with the media embedded so that a trace can display it."""

import base64
import io
import math
import wave
from typing import TYPE_CHECKING

import numpy as np

from zhuyi.data.encodings import printable
from zhuyi.data.media import Floats
from zhuyi.data.media.audio import RATE
from zhuyi.data.media.log_mel import log_mel
from zhuyi.views.axis import Axis, Canvas

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_IMAGE_PIXELS_PER_SIDE = 640
_JPEG_QUALITY = 90
_MEL_BANDS = 80
_SPECTROGRAM_RANGE = 6  # Powers of ten below the loudest level, which is 60 dB.


def image_axis(name: str, image: "Image", side: int, has_class_token: bool = False) -> Axis:
    """Build the axis of an image that is cut into `side` by `side` patches, after any `[CLS]` token."""
    prefix = ["[CLS]"] if has_class_token else []
    patches = [f"({row}, {column})" for row in range(side) for column in range(side)]
    canvas = Canvas.parse({"picture": _thumbnail_url(image), "rows": side, "columns": side, "first": len(prefix)})
    return _media_axis("image", name, prefix + patches, canvas)


def sound_axis(name: str, samples: Floats, samples_per_frame: int, positions: int) -> Axis:
    """Build the axis of a recording for an encoder with `positions` frames. Frames past its end are padding."""
    frames = min(positions, math.ceil(len(samples) / samples_per_frame))
    covered_samples = frames * samples_per_frame
    padded = np.pad(samples, (0, max(0, covered_samples - len(samples))))
    canvas = Canvas.parse(
        {
            "picture": _spectrogram_url(padded),
            "sound": _wav_url(samples),
            "rows": 1,
            "columns": frames,
            "seconds": covered_samples / RATE,
        }
    )
    times = [f"{frame * samples_per_frame / RATE:.2f} s" for frame in range(frames)]
    padding = ["<pad>"] * (positions - frames)
    return _media_axis("sound", name, times + padding, canvas)


def decode_data_url(data_url: str) -> io.BytesIO:
    """Decode a base64 data URL into an in-memory file."""
    _, _, payload = data_url.partition(",")
    return io.BytesIO(base64.b64decode(payload))


def _media_axis(medium: str, name: str, labels: list[str], canvas: Canvas) -> Axis:
    offsets = [(0, 0)] * len(labels)
    values = {"medium": medium, "canvas": canvas, "text": printable(name), "labels": labels, "offsets": offsets}
    return Axis.parse(values)


def _thumbnail_url(image: "Image") -> str:
    image.thumbnail((_MAX_IMAGE_PIXELS_PER_SIDE, _MAX_IMAGE_PIXELS_PER_SIDE))
    image.info.clear()  # Pages get shared, and a photograph's metadata may say where it was taken.
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    return _data_url("image/jpeg", jpeg)


def _spectrogram_url(samples: Floats) -> str:
    from matplotlib.image import imsave

    levels = log_mel(samples, _MEL_BANDS)
    high_bands_first = levels.T[::-1]
    png = io.BytesIO()
    imsave(png, high_bands_first, vmin=levels.max() - _SPECTROGRAM_RANGE, cmap="Greys", format="png")
    return _data_url("image/png", png)


def _wav_url(samples: Floats) -> str:
    pcm = (samples.clip(-1, 1) * np.iinfo(np.int16).max).astype(np.int16)
    wav = io.BytesIO()
    with wave.open(wav, "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(pcm.itemsize)
        file.setframerate(RATE)
        file.writeframes(pcm.tobytes())
    return _data_url("audio/wav", wav)


def _data_url(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
