"""The data of a trace, and its file formats: safetensors, which can be loaded again, and JSON for other programs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.options import ViewOptions
from zhuyi.config.schema import Schema
from zhuyi.data.files import similar_path
from zhuyi.errors import InputError
from zhuyi.storage.manifest import AlignmentChoice, parse_record
from zhuyi.storage.tensors import damaged, read_tensors, tensors_to_bytes
from zhuyi.views.attention_maps import AttentionMaps, Floats, MapLayout
from zhuyi.views.axis import Axis
from zhuyi.views.predictions import Prediction

TRACE_VERSION = 1
_JSON_DECIMALS = 7
_REQUIRED_ARITHMETIC = ("queries", "keys", "values")  # Of each layer that has a formula.


class Selection(NamedTuple):
    """The part of a trace that a figure draws, or that the viewer shows first."""

    kind: str
    layer: int
    heads: list[int]
    step: str
    """Whether a row of cross-attention is labelled with the token that its step "reads" or "writes"."""


@dataclass
class TraceData:
    """The data behind a `Trace`."""

    axes: dict[str, Axis]
    """By name: "source", and where they apply "target" and "read", which is the decoder's input."""
    maps: dict[str, AttentionMaps]
    """By kind: "encoder", "decoder" or "cross"."""
    alignment: AlignmentChoice | None = None
    """The cross-attention layer that aligns words best, if that is known."""
    task: str | None = None
    findings: Sequence[Prediction] = ()
    ablated: Sequence[str] = ()
    """Each ablated head as KIND:LAYER:HEAD, including those of layers that were not traced."""

    def shows_tree(self, options: ViewOptions) -> bool:
        """Return whether to draw a tree, which is the default view of a Tree-LSTM's trace."""
        # A classifier's findings have spans only if they are the nodes of a tree.
        is_tree = self.task == "classify" and any(finding.end for finding in self.findings)
        if options.view == "tree" and not is_tree:
            raise InputError("Only the trace of a tree-lstm has the tree view.")
        return is_tree and options.view in (None, "tree")

    def select(self, options: ViewOptions) -> Selection:
        """Check the kind, layer and heads that the options ask for, and default to those that align words best."""
        default_kind = "cross" if "cross" in self.maps else next(iter(self.maps))
        kind = options.kind or default_kind
        if kind not in self.maps:
            raise InputError(f"This trace has no {kind} attention. It has: {', '.join(self.maps)}.")
        layout = self.maps[kind].layout
        alignment = self.alignment if kind == "cross" else None

        layer = _default_layer(layout, alignment) if options.layer is None else options.layer
        if layer not in layout.layers:
            raise InputError(f"This trace has no {kind} layer {layer}. It has {', '.join(map(str, layout.layers))}.")

        heads = options.heads or layout.heads
        missing_heads = set(heads) - set(layout.heads)
        if missing_heads:
            raise InputError(
                f"This trace has no head {min(missing_heads)}. It has {', '.join(map(str, layout.heads))}."
            )

        default_step = alignment.step if alignment and alignment.layer == layer else "writes"
        return Selection(kind, layer, heads, options.step or default_step)


def _default_layer(layout: MapLayout, alignment: AlignmentChoice | None) -> int:
    """Return the layer that aligns best, else the first whose queries and keys were kept, else the last."""
    if alignment and alignment.layer in layout.layers:
        return alignment.layer
    return next(iter(layout.formulas), layout.layers[-1])


class _Metadata(Schema):
    """All that a trace file holds besides its arrays."""

    format_version: int = TRACE_VERSION
    axes: dict[str, Axis]
    maps: dict[str, MapLayout]
    alignment: AlignmentChoice | None
    task: str | None = None
    findings: list[Prediction] = []  # noqa: RUF012 (pydantic copies it.)
    ablated: list[str] = []  # noqa: RUF012


def _dump_metadata(contents: TraceData) -> dict[str, Any]:
    metadata = _Metadata(
        axes=contents.axes,
        maps={kind: maps.layout for kind, maps in contents.maps.items()},
        alignment=contents.alignment,
        task=contents.task,
        findings=list(contents.findings),
        ablated=list(contents.ablated),
    )
    return metadata.model_dump(mode="json")


def to_safetensors(contents: TraceData) -> bytes:
    """Serialize a trace with its arrays named KIND/weights, KIND/mask and KIND/LAYER/NAME."""
    arrays: dict[str, NDArray[Any]] = {}
    for kind, maps in contents.maps.items():
        arrays[f"{kind}/weights"] = maps.weights
        arrays[f"{kind}/mask"] = maps.mask
        for layer, layer_arrays in maps.arithmetic.items():
            for name, array in layer_arrays.items():
                arrays[f"{kind}/{layer}/{name}"] = array
    return tensors_to_bytes(arrays, _dump_metadata(contents))


def to_json(contents: TraceData) -> bytes:
    """Serialize a trace as one line of JSON, with its arrays as nested lists."""
    document = _dump_metadata(contents)
    for kind, maps in contents.maps.items():
        arithmetic = {}
        for layer, layer_arrays in maps.arithmetic.items():
            arithmetic[layer] = {name: _rounded_list(array) for name, array in layer_arrays.items()}
        entry = document["maps"][kind]
        entry.update(weights=_rounded_list(maps.weights), mask=maps.mask.tolist(), arithmetic=arithmetic)
    return json.dumps(document, ensure_ascii=False).encode() + b"\n"


def _rounded_list(array: Floats) -> Any:
    return array.astype(np.float64).round(_JSON_DECIMALS).tolist()


def read_safetensors(path: Path) -> TraceData:
    """Read a trace that `to_safetensors` wrote, and check that its weights fit its labels."""
    if not path.exists():
        raise InputError(f"There is no file {path}.{similar_path(path)}")
    if path.suffix.lower() != ".safetensors":
        raise InputError(f"{path} cannot be opened as a trace: only one saved as .safetensors can.")
    arrays, raw_metadata = read_tensors(path)
    if "axes" not in raw_metadata and not any(name.endswith("/mask") for name in arrays):
        raise InputError(f"{path} is not a trace.")
    metadata = parse_record(raw_metadata, path, _Metadata, TRACE_VERSION)

    maps = {}
    for kind, layout in metadata.maps.items():
        weights = arrays.get(f"{kind}/weights")
        if weights is None or weights.shape != _expected_shape(layout, metadata.axes):
            raise damaged(path, f"its {kind} weights do not fit their labels")
        mask = arrays.get(f"{kind}/mask")
        if mask is None:
            raise damaged(path, f"its {kind} weights have no mask")
        if not _broadcasts_to(mask.shape, weights.shape):
            raise damaged(path, f"its {kind} mask does not fit its weights")
        arithmetic = {layer: _arrays_under(f"{kind}/{layer}/", arrays) for layer in layout.formulas}
        for layer, layer_arrays in arithmetic.items():
            for name in _REQUIRED_ARITHMETIC:
                if name not in layer_arrays:
                    raise damaged(path, f"its {kind} layer {layer} has no {name}")
        maps[kind] = AttentionMaps(layout, weights, mask, arithmetic)
    return TraceData(metadata.axes, maps, metadata.alignment, metadata.task, metadata.findings, metadata.ablated)


def _expected_shape(layout: MapLayout, axes: Mapping[str, Axis]) -> tuple[int, ...] | None:
    """Return the shape that a layout gives its weights, or None if it names an axis that does not exist."""
    if layout.queries not in axes or layout.keys not in axes:
        return None
    if layout.reading is not None and layout.reading not in axes:
        return None
    return len(layout.layers), len(layout.heads), len(axes[layout.queries].labels), len(axes[layout.keys].labels)


def _broadcasts_to(shape: tuple[int, ...], full_shape: tuple[int, ...]) -> bool:
    if len(shape) != len(full_shape):
        return False
    return all(size in (1, full_size) for size, full_size in zip(shape, full_shape, strict=True))


def _arrays_under(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
