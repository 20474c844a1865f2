"""The order in which batches get their slices, on a clock that only their work moves."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from tests.support.serving import wait_until
from zhuyi.cancellation import check_cancelled
from zhuyi.runtime.devices import without_cudnn_attention
from zhuyi.server.scheduler import Scheduler

STEP = 1 / 16  # Seconds: a little more than a slice.


class Trial:
    def __init__(self, exclusive=True):
        self.now, self.steps = 0.0, ""
        self.scheduler = Scheduler(exclusive, lambda: self.now)

    def work(self, name, size, steps, is_cancelled=lambda: False):
        with self.scheduler.scheduled(size, is_cancelled):
            for _ in range(steps):
                check_cancelled()
                self.steps += name
                self.now += STEP

    def run(self, *batches):
        """Let all batches arrive, and then return the names of their steps in order."""
        with ThreadPoolExecutor(len(batches)) as pool, self.scheduler.scheduled(0, lambda: False):
            futures = []
            for batch in batches:
                futures.append(pool.submit(self.work, *batch))
                wait_until(lambda: len(self.scheduler._batches) > len(futures))
        for future in futures:
            future.result()
        return self.steps


def test_a_short_batch_overtakes_long_ones_which_then_take_turns():
    steps = Trial().run(("a", 99_000, 20), ("b", 99_000, 20), ("s", 60, 8))
    assert steps.startswith("s" * 8)
    assert {*steps[8:14]} == {"a", "b"}


def test_a_short_input_that_proves_slow_gives_way():
    steps = Trial().run(("g", 1, 60), ("s", 100, 4))
    assert steps.rindex("s") < 20


def test_a_long_batch_keeps_a_fifth_of_the_time():
    steps = Trial().run(("a", 99_000, 40), ("s", 60, 80))
    assert 18 <= steps[: steps.rindex("s")].count("a") <= 22


def test_a_cancelled_batch_ends_first():
    assert Trial().run(("s", 60, 3), ("a", 99_000, 1, lambda: True)) == "asss"


def test_only_on_a_cpu_does_a_batch_start_beside_one_that_does_not_pause(monkeypatch):
    monkeypatch.setattr("zhuyi.server.scheduler._OVERTAKE_SECONDS", 0.001)
    for exclusive in (False, True):
        trial = Trial(exclusive)
        short = threading.Thread(target=trial.work, args=("s", 60, 1))
        with trial.scheduler.scheduled(99_000, lambda: False):
            trial.now += 100
            short.start()
            short.join(0.1 if exclusive else 30)
            trial.steps += "a"
        short.join()
        assert trial.steps == ("as" if exclusive else "sa")


def test_cudnns_attention_stays_off_until_the_last_batch_ends():
    first, second = (without_cudnn_attention(torch.device("cuda")) for _ in range(2))
    with contextlib.ExitStack() as later:
        with first:
            later.enter_context(second)
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()
