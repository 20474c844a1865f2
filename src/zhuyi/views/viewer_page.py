"""Render a trace as the interactive viewer: one HTML file, with the weights quantized if they would not fit."""

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.options import ViewOptions
from zhuyi.console import shortened
from zhuyi.views.attention_maps import AttentionMaps, Floats
from zhuyi.views.axis import Axis
from zhuyi.views.html_page import bundle_script, html_page, json_script, read_asset
from zhuyi.views.predictions import Prediction
from zhuyi.views.trace_file import TraceData

_MAX_FLOAT32_VALUES = 120_000
_MAX_UINT16_VALUES = 650_000
_FLOAT16_LIMIT = 65_000  # Just under the largest finite float16.
_MAX_PAGE_BYTES = 26e6
_MIN_WEIGHT_BYTES = 8e6  # The weights may take this much, however large the queries, keys and values are.
_WEIGHT_FLOORS = (0, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064)
_SIZE_SAMPLE_VALUES = 4_000_000  # The compressed size of more weights than this is estimated from a sample.


class _Quantization(NamedTuple):
    """How attention weights are stored in the page.

    An integer `dtype` holds the square root of a weight, which keeps small weights precise. Its largest value
    marks a masked cell.
    """

    dtype: str
    floor: float = 0
    """Weights below this become zero, which compresses well."""

    def encode(self, weights: Floats) -> str:
        """Quantize and compress weights whose masked cells are NaN."""
        if self.dtype == "float32":
            return _compress(weights)
        masked_code = np.iinfo(self.dtype).max
        clipped = np.where(weights < self.floor, np.float32(0), np.minimum(weights, 1))
        codes = np.rint(np.sqrt(clipped) * (masked_code - 1))
        return _compress(np.nan_to_num(codes, nan=masked_code).astype(self.dtype))


def render_page(contents: TraceData, options: ViewOptions) -> str:
    """Return the viewer's HTML for a trace. The options choose what it shows first."""
    body = f"""<noscript>This page needs JavaScript.</noscript>
{json_script("trace", _viewer_data(contents, options))}
<script type="module">{bundle_script("main.js")}</script>
"""
    title = shortened(contents.axes["source"].text, 60)
    return html_page(title, read_asset("viewer.css"), body, allow_scripts=True)


def _viewer_data(contents: TraceData, options: ViewOptions) -> dict[str, Any]:
    """Build the JSON that the viewer reads, as `viewer/types.d.ts` declares it."""
    initial_state = contents.select(options)._asdict()
    initial_state.update(view=options.view or "reading", words=options.words, language=options.label_lang)

    all_maps = list(contents.maps.values())
    vector_dtype = _choose_vector_dtype(all_maps)
    arithmetic = {kind: _encode_arithmetic(maps, vector_dtype) for kind, maps in contents.maps.items()}
    weight_budget = max(_MIN_WEIGHT_BYTES, _MAX_PAGE_BYTES - len(json.dumps(arithmetic)))
    quantization = _choose_quantization(all_maps, weight_budget)

    return {
        "opening": initial_state,
        "alignment": contents.alignment.model_dump() if contents.alignment else None,
        "task": contents.task,
        "ablated": shortened(" ".join(contents.ablated), 200),
        "findings": [_encode_finding(finding, contents.axes["source"]) for finding in contents.findings],
        "precision": {"weights": quantization.dtype, "floor": quantization.floor, "vectors": vector_dtype},
        "canvases": {name: axis.canvas.model_dump() for name, axis in contents.axes.items() if axis.canvas},
        "axes": {name: _encode_axis(axis) for name, axis in contents.axes.items()},
        "maps": {kind: _encode_maps(maps, arithmetic[kind], quantization) for kind, maps in contents.maps.items()},
    }


def _choose_quantization(all_maps: Sequence[AttentionMaps], budget_bytes: float) -> _Quantization:
    """Return the most precise quantization that fits the budget, or else the coarsest."""
    count = sum(maps.weights.size for maps in all_maps)
    if count <= _MAX_FLOAT32_VALUES:
        return _Quantization("float32")
    if count <= _MAX_UINT16_VALUES:
        return _Quantization("uint16")
    sample = _sample_rows(all_maps, stride=2 * (count // _SIZE_SAMPLE_VALUES) + 1)
    for floor in _WEIGHT_FLOORS:
        quantization = _Quantization("uint8", floor)
        estimated_bytes = len(quantization.encode(sample)) * count / sample.size
        if estimated_bytes <= budget_bytes:
            break
    return quantization


def _sample_rows(all_maps: Sequence[AttentionMaps], stride: int) -> Floats:
    """Return every `stride`-th row of each layer's weights, as one flat array."""
    samples = []
    for maps in all_maps:
        for index in range(len(maps.weights)):
            weights = maps.masked_weights(index)
            rows = weights.reshape(-1, weights.shape[-1])
            samples.append(rows[::stride].ravel())
    return np.concatenate(samples)


def _displayed_arrays(arrays: dict[str, Floats]) -> dict[str, Floats]:
    """Return the arrays of a layer that the arithmetic view uses, sorted by name."""
    return {name: arrays[name] for name in sorted(arrays) if name != "states"}


def _choose_vector_dtype(all_maps: Sequence[AttentionMaps]) -> str:
    """Store queries, keys and values in float16 if they are many and within its range, else in float32."""
    arrays: list[Floats] = []
    for maps in all_maps:
        for layer_arrays in maps.arithmetic.values():
            arrays.extend(_displayed_arrays(layer_arrays).values())
    is_large = sum(array.size for array in arrays) > _MAX_FLOAT32_VALUES
    if is_large and all(np.abs(array).max() < _FLOAT16_LIMIT for array in arrays):
        return "float16"
    return "float32"


def _encode_arithmetic(maps: AttentionMaps, dtype: str) -> dict[int, Any]:
    layers = {}
    for layer, arrays in maps.arithmetic.items():
        compressed = {name: _compress(array.astype(dtype)) for name, array in _displayed_arrays(arrays).items()}
        layers[layer] = maps.layout.formulas[layer].model_dump() | {"arrays": compressed}
    return layers


def _encode_maps(maps: AttentionMaps, arithmetic: dict[int, Any], quantization: _Quantization) -> dict[str, Any]:
    encoded = maps.layout.model_dump(exclude={"formulas"})
    encoded["habits"] = maps.head_statistics()
    encoded["arithmetic"] = arithmetic
    encoded["blocks"] = [quantization.encode(maps.masked_weights(index)) for index in range(len(maps.weights))]
    return encoded


def _encode_axis(axis: Axis) -> dict[str, Any]:
    return {
        "tokens": [group._asdict() for group in axis.token_groups()],
        "words": [group._asdict() for group in axis.token_groups(words=True)],
    }


def _encode_finding(finding: Prediction, source: Axis) -> dict[str, Any]:
    """Encode a finding with the range of tokens that it covers, instead of its range of characters."""
    tokens = [
        index for index, (start, end) in enumerate(source.offsets) if max(start, finding.start) < min(end, finding.end)
    ]
    encoded = finding.model_dump(include={"label", "probability", "token"})
    encoded["first"] = tokens[0] if tokens else 0
    encoded["end"] = tokens[-1] + 1 if tokens else 0
    return encoded


def _compress(array: NDArray[Any]) -> str:
    """Return an array's little-endian bytes, compressed with zlib and encoded in base64."""
    # Weights have runs of zeros but no repeated phrases, and searching for those is most of zlib's time.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return base64.b64encode(compressor.compress(content) + compressor.flush()).decode()
