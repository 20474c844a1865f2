"""An image file as upright RGB pixels, and those as cells."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from zhuyi.config.limits import Limits
from zhuyi.data.media import Floats, Unreadable, opened
from zhuyi.errors import InputError, require

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF")


def read_image(path: Path, limits: Limits) -> "Image":
    """What is transparent is white. Of an animation it is the first frame."""
    pillow, operations = (require(f"PIL.{name}", "image", f"Reading {path}") for name in ("Image", "ImageOps"))
    with opened(path) as file:
        try:
            image = _undecoded(pillow, file, path)
            if (pixels := image.width * image.height) > limits.pixels:
                raise Unreadable(path, str(limits.refusal("pixels", "its {} by {}".format(*image.size), pixels))[:-1])
            image.load()
        except InputError:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds.
            raise Unreadable(path, "it is a damaged or cut-off image", f" ({error})") from None
        try:
            operations.exif_transpose(image, in_place=True)
        except Exception:  # The pixels are sound, and viewers too pass over notes that they cannot read.
            image.info.pop("exif", None)
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip.
        levels = np.asarray(image)
        image = pillow.fromarray(np.where(levels == image.info.get("transparency"), 255, levels >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _undecoded(pillow: Any, file: BinaryIO, path: Path) -> Any:
    """`Image.open` has a limit of its own, which only a global setting raises."""
    pillow.init()
    head = file.read(16)
    for reader, accepts in (pillow.OPEN[name] for name in _FORMATS if name in pillow.OPEN):
        if accepts(head) is True:
            file.seek(0)
            return reader(file, "")
    raise Unreadable(path, "it is no JPEG, PNG, WebP, BMP or GIF image")


@dataclass(frozen=True)
class ImageProcessor:
    """The whole image is scaled to a square, and cut into cells."""

    size: int
    cell: int
    mean: tuple[float, ...] = (127.5,)
    spread: tuple[float, ...] = (127.5,)
    """These two for each colour, or for all, in levels of 0 to 255."""
    resampling: int = 2
    """Pillow's number for it: bilinear."""

    def __call__(self, path: Path, limits: Limits) -> Floats:
        """`[cells, colours * rows * columns]`, row after row."""
        pixels = np.asarray(read_image(path, limits).resize((self.size, self.size), self.resampling))
        pixels, count = ((pixels - self.mean) / self.spread).astype(np.float32), self.size // self.cell
        cells = pixels[: count * self.cell, : count * self.cell].reshape(count, self.cell, count, self.cell, 3)
        return cells.transpose(0, 2, 4, 1, 3).reshape(count**2, -1)
