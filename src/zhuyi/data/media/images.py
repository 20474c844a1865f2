"""Reading an image as upright RGB pixels, and cutting it into patches."""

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
_MAGIC_BYTES = 16
_BILINEAR = 2  # Pillow's `Resampling.BILINEAR`.
_WHITE = 255


def read_image(path: Path, limits: Limits) -> "Image":
    """Read an image as RGB, rotated by its EXIF orientation. Of an animation, read the first frame."""
    pillow = require("PIL.Image", "image", f"Reading {path}")
    image_ops = require("PIL.ImageOps", "image", f"Reading {path}")
    with opened(path) as file:
        try:
            image = _open_lazily(pillow, file, path)
            _check_size(image, path, limits)
            image.load()
        except InputError:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds.
            raise Unreadable(path, "it is a damaged or cut-off image", f" ({error})") from None
        try:
            image_ops.exif_transpose(image, in_place=True)
        except Exception:  # The pixels are intact, and image viewers also ignore metadata that they cannot read.
            image.info.pop("exif", None)
    return _to_rgb(pillow, image)


def _open_lazily(pillow: Any, file: BinaryIO, path: Path) -> Any:
    """Read an image's header, but not its pixels.

    This avoids `Image.open`, which has a size limit of its own that only a global setting raises.
    """
    pillow.init()
    magic = file.read(_MAGIC_BYTES)
    for name in _FORMATS:
        if name not in pillow.OPEN:
            continue
        open_image, accepts = pillow.OPEN[name]
        if accepts(magic) is True:
            file.seek(0)
            return open_image(file, "")
    raise Unreadable(path, "it is no JPEG, PNG, WebP, BMP or GIF image")


def _check_size(image: "Image", path: Path, limits: Limits) -> None:
    pixels = image.width * image.height
    if pixels > limits.pixels:
        limit_error = limits.exceeded_error("pixels", f"its {image.width} by {image.height}", pixels)
        raise Unreadable(path, str(limit_error).removesuffix("."))


def _to_rgb(pillow: Any, image: Any) -> "Image":
    """Convert an image to 8-bit RGB, with white for what is transparent."""
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip.
        levels = np.asarray(image)
        is_transparent = levels == image.info.get("transparency")
        image = pillow.fromarray(np.where(is_transparent, _WHITE, levels >> 8).astype(np.uint8))
    if image.has_transparency_data:
        background = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@dataclass(frozen=True)
class ImageProcessor:
    """Resizes a whole image to a square, normalises it, and cuts it into flattened patches.

    The mean and the standard deviation are on the scale of 0 to 255, with one value for each channel or one for all.
    """

    size: int
    cell: int
    """The side of a patch, in pixels."""
    mean: tuple[float, ...] = (127.5,)
    std: tuple[float, ...] = (127.5,)
    resampling: int = _BILINEAR

    def __call__(self, path: Path, limits: Limits) -> Floats:
        """Return `[patches, channels * patch rows * patch columns]`, with the patches in row-major order."""
        image = read_image(path, limits).resize((self.size, self.size), self.resampling)
        pixels = ((np.asarray(image) - self.mean) / self.std).astype(np.float32)
        grid = self.size // self.cell
        cropped = pixels[: grid * self.cell, : grid * self.cell]
        patches = cropped.reshape(grid, self.cell, grid, self.cell, 3).transpose(0, 2, 4, 1, 3)
        return patches.reshape(grid**2, -1)
