"""CUDA graphs: a function's kernels are recorded once, and replayed without Python between them."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

_capture_lock = threading.Lock()  # PyTorch allows one capture at a time in a process.


def graphs_enabled(device: torch.device) -> bool:
    """Whether training and decoding use graphs on this device. It is opt-in, since capture is untested on GPUs."""
    return device.type == "cuda" and os.environ.get("ZHUYI_CUDA_GRAPHS") == "1"


class GraphPool:
    """Captures graphs that share the memory of their intermediate results, so they must be replayed one at a time.

    On a device other than CUDA there is nothing to capture, and a replay calls the function again.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._latest: torch.cuda.CUDAGraph | None = None  # The memory lives only as long as a graph that uses it.

    def warm_up(self, function: Callable[[], None]) -> None:
        """Call a function on the stream of the captures, so that libraries set themselves up outside of one."""
        with self._on_capture_stream():
            function()

    def capture(self, function: Callable[[], None], generator: torch.Generator | None) -> Callable[[], None]:
        """Record a function without running it, and return what replays it. A replay follows `generator`'s seed."""
        if self._stream is None:
            return function
        graph = torch.cuda.CUDAGraph()
        if generator is not None:
            graph.register_generator_state(generator)
        # `torch.cuda.graph` would empty the allocator's cache each time, which takes longer than the capture.
        with self._on_capture_stream():
            if torch.cuda.mem_get_info(self.device)[0] < torch.cuda.memory_reserved(self.device):
                torch.cuda.empty_cache()  # During a capture the allocator cannot do so when memory runs short.
            graph.capture_begin(self._latest.pool() if self._latest else None, capture_error_mode="thread_local")
            try:
                function()
            finally:
                graph.capture_end()
        self._latest = graph
        return graph.replay

    @contextlib.contextmanager
    def _on_capture_stream(self) -> Iterator[None]:
        if self._stream is None:
            yield
            return
        with _capture_lock:
            current = torch.cuda.current_stream(self.device)
            self._stream.wait_stream(current)
            try:
                with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
                    yield
            finally:
                current.wait_stream(self._stream)


class _Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], None]


class GraphedFunction:
    """A function of tensors that becomes a graph when it is called a second time with the same shapes.

    The function must write its results into tensors that outlive it, read nothing back from the device, and depend
    on no Python value that changes.
    """

    def __init__(
        self, function: Callable[..., None], pool: GraphPool, generator: torch.Generator | None = None
    ) -> None:
        self._function, self._pool, self._generator = function, pool, generator
        self._seen: set[tuple[torch.Size, ...]] = set()
        self._graphs: dict[tuple[torch.Size, ...], _Graph] = {}

    def __call__(self, *tensors: Tensor) -> None:
        """Run the function on copies of `tensors`, which may be on any device."""
        shapes = tuple(tensor.shape for tensor in tensors)
        graph = self._graphs.get(shapes)
        inputs = graph.inputs if graph else [torch.empty_like(tensor, device=self._pool.device) for tensor in tensors]
        for buffer, tensor in zip(inputs, tensors, strict=True):
            if buffer.is_cuda and tensor.is_cpu:  # From unpinned memory, the copy would wait for all queued kernels.
                buffer.copy_(tensor.pin_memory(), non_blocking=True)
            else:
                buffer.copy_(tensor)

        if shapes not in self._seen:
            self._pool.warm_up(lambda: self._function(*inputs))
            self._seen.add(shapes)
            return
        if graph is None:
            function = self._function
            graph = _Graph(inputs, self._pool.capture(lambda: function(*inputs), self._generator))
            self._graphs[shapes] = graph
        graph.replay()
