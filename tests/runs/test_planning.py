import pytest

from zhuyi.config.autosize import DataSize
from zhuyi.config.presets import CLASSIFIERS, LANGUAGE_MODELS, TEXT_TO_TEXT
from zhuyi.runs import planning

PAIRS = DataSize(1000, 1000, 1200, translation_pairs=100)


@pytest.mark.parametrize(
    "fixed, data",
    [
        (TEXT_TO_TEXT["transformer"], PAIRS),
        (TEXT_TO_TEXT["transformer"] | {"static_shapes": True}, PAIRS),
        (LANGUAGE_MODELS["lstm"], DataSize(1000, 1000, 50)),
        (CLASSIFIERS["tree-lstm"], DataSize(1000, 1000, 8, labels=100)),
    ],
)
def test_the_probe_that_times_a_gpu_runs_on_any_device(fixed, data, monkeypatch):
    monkeypatch.setattr(planning, "_PROBE_STEPS", 1)
    with planning.hardware("cpu") as hardware:
        speed = planning._probe_speed(fixed, data, hardware)
    assert speed.matmul_rate > 0 and speed.overhead_seconds > 0
