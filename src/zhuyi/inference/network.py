"""A model's network, in the two forms that can run it: a PyTorch module, and a copy for the native decoder.

Each is built when it is first needed. So a translator that zhuyi trained runs without importing torch, and a
pretrained model that only generates holds its weights once.
"""

import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from zhuyi.config.model import ModelConfig
from zhuyi.config.options import LoadOptions
from zhuyi.native.config import is_implemented
from zhuyi.native.library import installed_library
from zhuyi.native.model import NativeModel, StoredWeights
from zhuyi.runtime.host import may_have_cuda

if TYPE_CHECKING:
    from zhuyi.models.base import BaseNetwork
    from zhuyi.runtime.linear import PackedWeights


class Network:
    """The network of a model that is being built or trained. Only PyTorch runs it."""

    packed_weights: "PackedWeights | None" = None
    """Copies of the module's matrices for fast inference."""
    is_trainable = True

    def __init__(self, config: ModelConfig, build_module: Callable[[], "BaseNetwork"]) -> None:
        self.config = config
        self._build_module: Callable[[], BaseNetwork] | None = build_module
        self._module: BaseNetwork | None = None
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """Pickle or copy it with its module built, which needs neither a file nor a closure."""
        _ = self.module
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def module(self) -> "BaseNetwork":
        with self._lock:
            if self._module is None:
                import torch

                assert self._build_module is not None
                # Its first use may be in inference mode, whose tensors could later be neither edited nor trained.
                with torch.inference_mode(False):
                    self._module = self._build_module()
                self._build_module = None  # That frees any weights that it holds.
            return self._module

    @property
    def is_on_cpu(self) -> bool:
        return self.module.device.type == "cpu"

    def native(self) -> NativeModel | None:
        """Return the copy for the native decoder, or None if PyTorch must decode."""
        return None

    def editable_module(self) -> "BaseNetwork":
        """Return the module to a user, who may change its weights or add hooks."""
        return self.module


class InferenceNetwork(Network):
    """The network of a model that was loaded for inference."""

    is_trainable = False

    def __init__(
        self, empty: Network, weights: StoredWeights, options: LoadOptions, is_from_scratch: bool = False
    ) -> None:
        """Give an `empty` network its weights.

        A model that was trained from scratch is small. So it takes the native decoder before any GPU but a CUDA one.
        """
        super().__init__(empty.config, lambda: self._load_module(empty.module, weights))
        self._precision = options.precision
        self._device = options.device
        self._is_from_scratch = is_from_scratch
        can_be_native = is_implemented(self.config)
        if self._device == "auto" and can_be_native and is_from_scratch and not may_have_cuda() and installed_library():
            self._device = "cpu"
        self.decodes_natively = can_be_native and self._chooses_cpu()
        self._weights = weights if self.decodes_natively else None
        self._native: NativeModel | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the native copy, which is packed again from the module."""
        return super().__getstate__() | {"_weights": None, "_native": None}

    def _chooses_cpu(self) -> bool:
        if self._device == "cpu":
            return True
        from zhuyi.runtime.devices import device_and_dtype

        device, _ = device_and_dtype(self._device, self._precision)
        return device.type == "cpu"

    def _load_module(self, module: "BaseNetwork", weights: StoredWeights) -> "BaseNetwork":
        from zhuyi.inference.parameters import assign_weights

        self.packed_weights = assign_weights(module, weights, self._device, self._precision, self._is_from_scratch)
        return module.eval()

    @property
    def is_on_cpu(self) -> bool:
        return self._module is None or super().is_on_cpu

    def native(self) -> NativeModel | None:
        if _is_recording_attention():
            return None
        with self._lock:
            if self.decodes_natively and self._native is None:
                self._native = self._build_native(self._weights or self._module_weights())
                self.decodes_natively = self._native is not None
                self._weights = None
            return self._native

    def _module_weights(self) -> StoredWeights:
        assert self._module is not None
        return StoredWeights(dict(self._module.named_parameters()), lambda tensor: tensor.detach().float().numpy())

    def _build_native(self, weights: StoredWeights) -> NativeModel | None:
        library = installed_library()
        if library is None:
            return None
        has_integer_products = library.zhuyi_count_instruction_sets() > 1  # The portable kernels are slow at them.
        if self._precision == "int8" and not has_integer_products:
            return None
        screens = self._is_from_scratch and self._precision == "float32" and has_integer_products
        return NativeModel(library, self.config, weights, self._precision, screens)

    def editable_module(self) -> "BaseNetwork":
        import torch

        module = self.module
        with self._lock, torch.inference_mode(False):
            if self.packed_weights and not self.packed_weights.may_change:
                self.packed_weights.expect_changes()
                # Some matrices are still as their file has them. A user expects one dtype, and may want gradients.
                module.to(torch.bfloat16 if self._precision == "bfloat16" else torch.float32)
            self.decodes_natively = False
            self._weights = self._native = None
        return module


def _is_recording_attention() -> bool:
    """Tell whether attention is being recorded, which needs PyTorch. Importing the recorder to ask would load torch."""
    current_recorder = getattr(sys.modules.get("zhuyi.attention.recording"), "current_recorder", None)
    return current_recorder is not None and current_recorder() is not None
