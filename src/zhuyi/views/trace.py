"""`Trace`: what a model's attention did on one input, as plain data."""

import html
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.errors import InputError, unknown
from zhuyi.config.options import PictureOptions
from zhuyi.storage.output import write_output
from zhuyi.views import foreign, trace_file
from zhuyi.views.axis import Axis
from zhuyi.views.maps import Floats, Maps
from zhuyi.views.page import render_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from zhuyi.attention.recording import Call

PICTURES = (".svg", ".png", ".pdf")
_SUFFIXES = (".html", *PICTURES, ".json", ".safetensors")


def check_suffix(path: Path, allowed: Sequence[str] = _SUFFIXES) -> str:
    if path.suffix.lower() not in allowed:
        raise InputError(f"The name {path} must end in one of {', '.join(allowed)}: that chooses the format.")
    return path.suffix.lower()


class Trace:
    """Attention weights by kind, layer and head. It draws itself in a notebook.

    The kinds are "encoder", "decoder" and "cross". Rows are queries and columns are keys. Layers and
    heads count from 0. Get one from `Model.trace`, `load`, `from_weights` or `from_recording`.
    """

    def __init__(self, contents: trace_file.Contents) -> None:
        self._contents = contents

    @classmethod
    def from_weights(cls, weights: Any, source: Iterable[str], target: Iterable[str] | None = None) -> Self:
        """From an array or tensor `[layers, heads, queries, keys]`; the first two axes may be left out.

        `source` labels the keys. `target` labels the queries of cross-attention.
        """
        axes = _axes(source, target)
        return cls(trace_file.Contents(axes, foreign.maps_of_weights(weights, axes)))

    @classmethod
    def from_recording(
        cls,
        calls: Sequence["Call"],
        source: Iterable[str],
        target: Iterable[str] | None = None,
        *,
        kinds: foreign.Kinds | None = None,
        example: int = 0,
        arithmetic: Sequence[int] | int | None = None,
    ) -> Self:
        """From what `zhuyi.attention.record` collected, with the labels of one `example` of the batch.

        A causal call is the decoder's, and one that reads another sequence is "cross". `kinds` overrides that,
        as a dictionary by `Attention` module or a list with a kind for each call.
        `arithmetic` lists the layers whose queries, keys and values are kept; by default the last.
        """
        axes = _axes(source, target)
        kept = [arithmetic] if isinstance(arithmetic, int) else arithmetic
        return cls(trace_file.Contents(axes, foreign.maps_of_recording(calls, axes, kinds, example, kept)))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a trace that was saved as `.safetensors`."""
        return cls(trace_file.read(Path(path).expanduser()))

    @property
    def kinds(self) -> list[str]:
        return list(self._contents.maps)

    @property
    def source(self) -> str:
        return self._contents.axes["source"].text

    @property
    def target(self) -> str | None:
        return self._contents.axes["target"].text if "target" in self._contents.axes else None

    @property
    def findings(self) -> list[dict[str, Any]]:
        """What a model that writes nothing found: each `label`, `probability`, and `start` and `end` in `source`."""
        return [finding.model_dump(exclude={"token"}) for finding in self._contents.findings]

    @property
    def ablated(self) -> list[str]:
        """The heads that `ablate=` switched off."""
        return list(self._contents.ablated)

    def weights(self, kind: str) -> Floats:
        """`[layers, heads, queries, keys]`, for `layers(kind)` and `heads(kind)`. To change it, take a copy."""
        return _read_only(self._maps(kind).weights)

    def habits(self, kind: str) -> dict[str, Floats]:
        """`[layers, heads]`, from 0 to 1: how far the weights `spread`, and their mean on the `first` and `last` key.

        In self-attention also that on the `previous` token, `itself` and the `next`.
        """
        return {name: np.array(values, np.float32) for name, values in self._maps(kind).habits().items()}

    def mask(self, kind: str) -> NDArray[np.bool_]:
        """Shaped like the weights. True means "may attend"."""
        return np.broadcast_to(self._maps(kind).mask, self.weights(kind).shape)

    def layers(self, kind: str) -> list[int]:
        return list(self._maps(kind).layout.layers)

    def heads(self, kind: str) -> list[int]:
        return list(self._maps(kind).layout.heads)

    def labels(self, kind: str) -> tuple[list[str], list[str]]:
        """Of the queries and of the keys. A row of cross-attention is labelled with the token that it writes."""
        queries, keys = self._axes(kind)
        return list(queries.labels), list(keys.labels)

    def offsets(self, kind: str) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Where each of those tokens starts and ends in `source` or `target`, in code points."""
        queries, keys = self._axes(kind)
        return list(queries.offsets), list(keys.offsets)

    def arithmetic(self, kind: str, layer: int | None = None) -> dict[str, Any]:
        """A layer's `queries`, `keys` and `values` `[heads, length, features]`, and the `scale` of its scores.

        Also, where they apply: the `states` `[queries, width]` that the queries were made from, a `bias`,
        and the `scores` of a function that is no dot product.
        """
        maps = self._maps(kind)
        layer = next(iter(maps.arithmetic), None) if layer is None else layer
        if layer is None or layer not in maps.arithmetic:
            kept = ", ".join(map(str, maps.arithmetic)) or "none"
            raise InputError(f"Of its {kind} layers, this trace has the arithmetic of {kept}. Choose with arithmetic=.")
        arrays = {name: _read_only(array) for name, array in maps.arithmetic[layer].items()}
        return arrays | maps.layout.formulas[layer].model_dump()

    def figure(self, **options: Any) -> "Figure":
        """A matplotlib figure. The options are `view`, `kind`, `layer`, `heads`, `step`, `words`, `label_lang`."""
        from zhuyi.views.figures import draw_trace

        return draw_trace(self._contents, PictureOptions.parse(options))

    def html(self, **options: Any) -> str:
        """The viewer, as one page that needs no network. The options are those of `figure`, and say how it opens."""
        if self._contents.shows_tree(parsed := PictureOptions.parse(options)):
            from zhuyi.views.sheet import figure_page

            return figure_page(self.figure(**options), self.source)
        return render_page(self._contents, parsed)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False, **options: Any) -> None:
        """Write the viewer (.html), a figure (.svg, .png, .pdf) or the data (.safetensors, .json), by the suffix.

        A file of another kind, such as a photograph or a model's weights, is replaced only with `overwrite`.
        """
        write_output(Path(path), encoded(self, check_suffix(Path(path)), options), overwrite=overwrite)

    def _repr_html_(self) -> str:
        # A frame keeps the viewers of one notebook apart from it and from each other.
        style = "width:100%;height:560px;border:0"
        return f'<iframe title="Attention" style="{style}" srcdoc="{html.escape(self.html())}"></iframe>'

    def __repr__(self) -> str:
        shapes = ", ".join(f"{kind} {list(maps.weights.shape)}" for kind, maps in self._contents.maps.items())
        return f"<zhuyi.Trace of {self.source[:40]!r}: {shapes}>"

    def _maps(self, kind: str) -> Maps:
        if kind not in self._contents.maps:
            raise unknown("kind of attention", kind, self.kinds)
        return self._contents.maps[kind]

    def _axes(self, kind: str) -> tuple[Axis, Axis]:
        layout = self._maps(kind).layout
        return self._contents.axes[layout.queries], self._contents.axes[layout.keys]


def encoded(trace: Trace, suffix: str, options: dict[str, Any]) -> bytes:
    """What a file of it holds."""
    PictureOptions.parse(options)
    if suffix in PICTURES:
        from zhuyi.views.sheet import figure_bytes

        return figure_bytes(trace.figure(**options), suffix)
    if suffix == ".safetensors":
        return trace_file.to_bytes(trace._contents)
    if suffix == ".json":
        return json.dumps(trace_file.to_plain(trace._contents), ensure_ascii=False).encode() + b"\n"
    return trace.html(**options).encode()


def _read_only(array: Floats) -> Floats:
    return np.broadcast_to(array, array.shape)


def _axes(source: Iterable[str], target: Iterable[str] | None) -> dict[str, Axis]:
    return {"source": Axis.of_labels(source)} | ({} if target is None else {"target": Axis.of_labels(target)})
