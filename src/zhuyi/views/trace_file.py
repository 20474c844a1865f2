"""What a trace holds, and its files: safetensors to open again, and JSON for other programs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zhuyi.config.errors import InputError
from zhuyi.config.options import PictureOptions
from zhuyi.config.schema import Schema
from zhuyi.data.files import similar_path
from zhuyi.storage.manifest import AlignmentChoice, parse_record
from zhuyi.storage.tensors import damaged, read_tensors, tensors_to_bytes
from zhuyi.views.axis import Axis
from zhuyi.views.findings import Finding
from zhuyi.views.maps import Layout, Maps

TRACE_VERSION = 1


@dataclass
class Contents:
    axes: dict[str, Axis]
    maps: dict[str, Maps]
    """By kind."""
    alignment: AlignmentChoice | None = None
    task: str | None = None
    findings: Sequence[Finding] = ()
    ablated: Sequence[str] = ()
    """Each head that was switched off, as KIND:LAYER:HEAD; in layers that are not traced too."""

    def shows_tree(self, options: PictureOptions) -> bool:
        """A classifier's findings have spans only if they are the nodes of a tree."""
        is_tree = self.task == "classify" and any(finding.end for finding in self.findings)
        if options.view == "tree" and not is_tree:
            raise InputError("Only the trace of a tree-lstm has the tree view.")
        return is_tree and options.view in (None, "tree")

    def opening(self, options: PictureOptions) -> "Opening":
        """What to show first: what is asked for, else what aligns best."""
        kind: str = options.kind or min(self.maps, key=lambda name: name != "cross")
        if kind not in self.maps:
            raise InputError(f"This trace has no {kind} attention. It has: {', '.join(self.maps)}.")
        layout, best = self.maps[kind].layout, self.alignment if kind == "cross" else None
        layer = best.layer if best and best.layer in layout.layers else next(iter(layout.formulas), layout.layers[-1])
        layer = layer if options.layer is None else options.layer
        if layer not in layout.layers:
            raise InputError(f"This trace has no {kind} layer {layer}. It has {', '.join(map(str, layout.layers))}.")
        if absent := set(options.heads or ()).difference(layout.heads):
            raise InputError(f"This trace has no head {min(absent)}. It has {', '.join(map(str, layout.heads))}.")
        step = options.step or (best.step if best and best.layer == layer else "writes")
        return Opening(kind, layer, options.heads or layout.heads, step)


class Opening(NamedTuple):
    kind: str
    layer: int
    heads: list[int]
    step: str


class _Record(Schema):
    format_version: int = TRACE_VERSION
    axes: dict[str, Axis]
    maps: dict[str, Layout]
    alignment: AlignmentChoice | None
    task: str | None = None
    findings: list[Finding] = []  # noqa: RUF012 (pydantic copies it.)
    ablated: list[str] = []  # noqa: RUF012


def _record(contents: Contents) -> dict[str, Any]:
    layouts = {kind: maps.layout for kind, maps in contents.maps.items()}
    return _Record.model_validate(vars(contents) | {"maps": layouts}).model_dump(mode="json")


def to_bytes(contents: Contents) -> bytes:
    arrays: dict[str, Any] = {}
    for kind, maps in contents.maps.items():
        arrays |= {f"{kind}/weights": maps.weights, f"{kind}/mask": maps.mask}
        arrays |= {f"{kind}/{n}/{name}": a for n, parts in maps.arithmetic.items() for name, a in parts.items()}
    return tensors_to_bytes(arrays, _record(contents))


def to_plain(contents: Contents) -> dict[str, Any]:
    def rounded(array: Any) -> Any:
        return array.astype(np.float64).round(7).tolist()

    record = _record(contents)
    for kind, maps in contents.maps.items():
        arithmetic = {n: {name: rounded(a) for name, a in parts.items()} for n, parts in maps.arithmetic.items()}
        record["maps"][kind] |= {"weights": rounded(maps.weights), "mask": maps.mask.tolist(), "arithmetic": arithmetic}
    return record


def read(path: Path) -> Contents:
    if not path.exists():
        raise InputError(f"There is no file {path}.{similar_path(path)}")
    if path.suffix.lower() != ".safetensors":
        raise InputError(f"{path} cannot be opened as a trace: only one saved as .safetensors can.")
    arrays, values = read_tensors(path)
    if not any(name.endswith("/mask") for name in arrays) and "axes" not in values:
        raise InputError(f"{path} is not a trace.")
    record, maps = parse_record(values, path, _Record, TRACE_VERSION), {}
    for kind, layout in record.maps.items():
        lengths = (
            len(record.axes[name].labels) if name in record.axes else -1 for name in (layout.queries, layout.keys)
        )
        weights = arrays.get(f"{kind}/weights")
        if weights is None or weights.shape != (len(layout.layers), len(layout.heads), *lengths):
            raise damaged(path, f"its {kind} weights do not fit their labels")
        parts = {
            layer: {name.rpartition("/")[2]: a for name, a in arrays.items() if name.startswith(f"{kind}/{layer}/")}
            for layer in layout.formulas
        }
        maps[kind] = Maps(layout, weights, arrays[f"{kind}/mask"], parts)
    return Contents(record.axes, maps, record.alignment, record.task, record.findings, record.ablated)
