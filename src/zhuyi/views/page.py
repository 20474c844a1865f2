"""The viewer as one HTML file: its own source files, and a trace packed as finely as its size allows."""

import base64
import json
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.messages import shortened
from zhuyi.config.options import PictureOptions
from zhuyi.views.axis import Axis
from zhuyi.views.document import document, sources
from zhuyi.views.findings import Finding
from zhuyi.views.maps import Floats, Maps
from zhuyi.views.trace_file import Contents

_EXACT_NUMBERS, _FINE_WEIGHTS = 120_000, 650_000
_PAGE_BYTES, _LEAST_WEIGHT_BYTES = 26e6, 8e6
_FLOORS = (0, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064)


class _Precision(NamedTuple):
    type: str
    """Whole numbers hold the weight's square root, which keeps small weights finer. Their largest means masked."""
    floor: float = 0
    """Smaller weights are left out."""

    def pack(self, weights: Floats) -> str:
        if self.type == "float32":
            return _packed(weights)
        masked = np.iinfo(self.type).max
        roots = np.sqrt(np.where(weights < self.floor, np.float32(0), np.minimum(weights, 1)))
        return _packed(np.nan_to_num(np.rint(roots * (masked - 1)), nan=masked).astype(self.type))


def _packed(array: NDArray[Any]) -> str:
    # Weights have runs of zeros but no repeated phrases, and searching for those is most of zlib's time.
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return base64.b64encode(packer.compress(content) + packer.flush()).decode()


def _choose_precision(all_maps: list[Maps], room: float) -> _Precision:
    count = sum(maps.weights.size for maps in all_maps)
    if count <= _FINE_WEIGHTS:
        return _Precision("float32" if count <= _EXACT_NUMBERS else "uint16")
    stride = 2 * (count // 4_000_000) + 1
    layers = (maps.with_gaps(index) for maps in all_maps for index in range(len(maps.weights)))
    sample = np.concatenate([layer.reshape(-1, layer.shape[-1])[::stride].ravel() for layer in layers])
    choices = [_Precision("uint8", floor) for floor in _FLOORS]
    return next((choice for choice in choices if len(choice.pack(sample)) * count / sample.size <= room), choices[-1])


def _arithmetic(all_maps: dict[str, Maps]) -> tuple[str, dict[str, Any]]:
    shown = [a for m in all_maps.values() for parts in m.arithmetic.values() for n, a in parts.items() if n != "states"]
    halved = sum(a.size for a in shown) > _EXACT_NUMBERS and all(np.abs(a).max() < 65_000 for a in shown)
    kind = "float16" if halved else "float32"
    return kind, {
        name: {
            layer: maps.layout.formulas[layer].model_dump()
            | {
                "arrays": {
                    part: _packed(array.astype(kind)) for part, array in sorted(parts.items()) if part != "states"
                }
            }
            for layer, parts in maps.arithmetic.items()
        }
        for name, maps in all_maps.items()
    }


def _axis(axis: Axis) -> dict[str, Any]:
    groupings = {"tokens": axis.units(), "words": axis.units(words=True)}
    return {name: [unit._asdict() for unit in units] for name, units in groupings.items()}


def _finding(finding: Finding, source: Axis) -> dict[str, Any]:
    """With its tokens in place of its characters."""
    inside = [i for i, (start, end) in enumerate(source.offsets) if max(start, finding.start) < min(end, finding.end)]
    tokens = {"first": min(inside, default=0), "end": max(inside, default=-1) + 1}
    return finding.model_dump(include={"label", "probability", "token"}) | tokens


def render_page(contents: Contents, options: PictureOptions) -> str:
    vectors, arithmetic = _arithmetic(contents.maps)
    room = max(_LEAST_WEIGHT_BYTES, _PAGE_BYTES - len(json.dumps(arithmetic)))
    precision = _choose_precision(list(contents.maps.values()), room)
    data = {
        "opening": contents.opening(options)._asdict()
        | {"view": options.view or "reading", "words": options.words, "language": options.label_lang},
        "alignment": contents.alignment and contents.alignment.model_dump(),
        "task": contents.task,
        "ablated": shortened(" ".join(contents.ablated), 200),
        "findings": [_finding(finding, contents.axes["source"]) for finding in contents.findings],
        "precision": {"weights": precision.type, "floor": precision.floor, "vectors": vectors},
        "canvases": {name: axis.canvas.model_dump() for name, axis in contents.axes.items() if axis.canvas},
        "axes": {name: _axis(axis) for name, axis in contents.axes.items()},
        "maps": {
            name: maps.layout.model_dump(exclude={"formulas"})
            | {"habits": maps.habits(), "arithmetic": arithmetic[name]}
            | {"blocks": [precision.pack(maps.with_gaps(index)) for index in range(len(maps.weights))]}
            for name, maps in contents.maps.items()
        },
    }
    # With no "<" in it, no text can end the script element or begin a comment.
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    style, script = sources("main.js", "viewer.css")
    body = f"""<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="trace">{embedded}</script>
<script type="module">{script}</script>
"""
    return document(shortened(contents.axes["source"].text, 60), style, body, scripted=True)
