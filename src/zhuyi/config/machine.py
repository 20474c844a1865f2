"""What the sizing rules know of the hardware, and their estimate of how long a training step takes on it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from zhuyi.config.model_sizes import weights_by_side
from zhuyi.config.settings import Settings

_FLOPS_PER_WEIGHT = 6  # For one token: two in the forward pass, and four in the backward pass.
_MATMUL_EFFICIENCY = 0.7  # The share of the measured peak that a model's matrix products reach.
_EAGER_BFLOAT16_EFFICIENCY = 0.2  # Without CUDA graphs, products this fast spend most of a step waiting.
_MIN_OVERHEAD_DIVISOR = 10  # At least a tenth of the probe's step is taken to be outside of matrix products.
_KERNEL_LATENCY = 2e6  # In a graph, starting a layer's kernels takes as long as running them on so many features.

# One core of an ordinary processor.
_CORE_MATMUL_RATE = 85e9
_CORE_OVERHEAD_SECONDS = 90e-9
_SLOWER_CLASS_FACTOR = 3  # Each class of slower processors is taken to be so many times slower than the last.
_FASTEST_SLOW_CORE = 35e9
_FULLY_USED_CORES = 4  # Further ones split operations that are too small for that.
_STEPWISE_OVERHEAD_FACTOR = 2  # Of a decoder that runs one token at a time in training.


class Speed(NamedTuple):
    """The speed of a machine, with all workers together."""

    matmul_rate: float
    """FLOP/s of float32 matrix products."""
    overhead_seconds: float
    """The time outside of matrix products, for each of `_overhead_units`."""
    bfloat16_rate: float = 0


@dataclass(frozen=True)
class Machine:
    """The hardware of a run."""

    workers: int
    accelerated: bool
    """Whether the device is a GPU."""
    speed: Speed | None = None
    """Needed only for a time budget."""
    has_bfloat16: bool = False
    """True only of a GPU: on a CPU, models from scratch are too narrow to gain by it."""
    has_graphs: bool = False
    """Whether the device replays CUDA graphs."""


def nominal_cpu_speed(cores: int, processes: int, measured_core_rate: float) -> Speed:
    """Return the speed that a CPU is assumed to have, from the cores of each process.

    A timing would vary from run to run, and the model with it, while a size that is off by a third costs little. So
    the measured FLOP/s of a core only tell a far slower processor from an ordinary one.
    """
    slower_classes = max(0, math.ceil(math.log(_FASTEST_SLOW_CORE / measured_core_rate, _SLOWER_CLASS_FACTOR)))
    useful_cores = min(cores, math.sqrt(_FULLY_USED_CORES * cores))
    factor = processes * useful_cores / _SLOWER_CLASS_FACTOR**slower_classes
    return Speed(factor * _CORE_MATMUL_RATE, _CORE_OVERHEAD_SECONDS / factor)


def probed_overhead_seconds(probe: Settings, outputs: int, probe_seconds: float, machine: Machine) -> float:
    """Derive `Speed.overhead_seconds` from the time of one step of a small model."""
    overhead = max(probe_seconds - _matmul_seconds(probe, outputs, 1, machine), probe_seconds / _MIN_OVERHEAD_DIVISOR)
    return overhead / _overhead_units(probe, machine)


def step_seconds(model: Settings, outputs: int, target_share: float, machine: Machine) -> float:
    """Estimate the time of a step that scores `outputs` for each target token."""
    assert machine.speed is not None
    overhead = machine.speed.overhead_seconds * _overhead_units(model, machine)
    return _matmul_seconds(model, outputs, target_share, machine) + overhead


def _matmul_seconds(model: Settings, outputs: int, target_share: float, machine: Machine) -> float:
    assert machine.speed is not None
    flops_per_second = _MATMUL_EFFICIENCY * machine.speed.matmul_rate
    if model.precision == "bfloat16":
        uses_graphs = machine.has_graphs and model.static_shapes
        efficiency = _MATMUL_EFFICIENCY if uses_graphs else _EAGER_BFLOAT16_EFFICIENCY
        flops_per_second = max(flops_per_second, efficiency * machine.speed.bfloat16_rate)
    source_weights, target_weights = weights_by_side(model, outputs)
    weights_per_token = source_weights * (2 - target_share) + target_weights * target_share
    return _FLOPS_PER_WEIGHT * weights_per_token * model.batch_tokens / flops_per_second


def _overhead_units(model: Settings, machine: Machine) -> float:
    """Return a number that is proportional to a step's time outside of matrix products."""
    layers = max(1, model.encoder_layers + model.decoder_layers)
    features = model.width * model.batch_tokens
    if machine.has_graphs and model.static_shapes:
        return layers * (features + _KERNEL_LATENCY * model.micro_batches)
    if machine.accelerated:  # The GPU waits for kernel launches, whatever their size.
        return layers * model.micro_batches
    is_stepwise = model.decoder == "recurrent" and (model.input_feeding or model.context_from == "previous")
    return layers * features * (_STEPWISE_OVERHEAD_FACTOR if is_stepwise else 1)
