"""How the server shares its work out among requests."""

import contextlib
import itertools
import re
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from tests.support import without_native_decoder
from tests.support.media import recording
from tests.support.serving import LONG, answer, connect, encoded, load_of, refusal, running, wait_until
from zhuyi.native.search import NativeSearch
from zhuyi.search.state import Search
from zhuyi.server import batcher, scheduler
from zhuyi.tasks.generate import Generator
from zhuyi.tasks.translate.task import Translator

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")


@pytest.fixture
def held(monkeypatch):
    """Batches wait until the block ends. Gives the size of each."""

    @contextlib.contextmanager
    def held(task):
        sizes, released, records = [], threading.Event(), task.records

        def waiting(self, inputs, numbers):
            sizes.append(len(inputs))
            assert released.wait(30)
            return records(self, inputs, numbers)

        monkeypatch.setattr(task, "records", waiting)
        monkeypatch.setattr(batcher, "_WAIT_FOR_SAME_KEY", 60)
        try:
            yield sizes
        finally:
            released.set()

    return held


def queued(pool, client, path, bodies):
    """The first runs, held, and the others wait behind it."""
    futures = []
    for number, body in enumerate(bodies):
        futures.append(pool.submit(client.post, path, json=body))
        wait_until(lambda number=number: load_of(client) == (number, 1))
    return futures


def test_requests_that_wait_share_a_batch_and_get_what_they_would_alone(client, held, pairs):
    bodies = [{"model": "zh-en", "input": text, "temperature": 2, "seed": 1} for text, _ in pairs[:5]]
    alone = [answer(client.post("/api/translate", json=body))["results"][0]["text"] for body in bodies]
    with ThreadPoolExecutor(5) as pool, held(Translator) as sizes:
        futures = queued(pool, client, "/api/translate", bodies)
    assert [answer(it.result())["results"][0]["text"] for it in futures] == alone and sizes == [1, 4]


def test_equal_prompts_with_no_seed_are_sampled_independently(client, held):
    body = {"model": "poet", "input": "a", "min_tokens": 30, "max_tokens": 30, "temperature": 5}
    with ThreadPoolExecutor(3) as pool, held(Generator):
        futures = queued(pool, client, "/api/generate", [body] * 3)
    assert len({answer(it.result())["results"][0]["text"] for it in futures}) == 3


def test_a_failure_stays_with_its_request_and_its_text_out_of_the_log(models, held, monkeypatch, capfd):
    def cut(self, line, *others):
        if line == "秘密":
            raise KeyError(line)
        return sound_cut(self, line, *others)

    sound_cut = Translator._parse
    monkeypatch.setattr(Translator, "_parse", cut)
    with running({"zh-en": models["zh-en"]}, quiet=False) as client:
        with ThreadPoolExecutor(4) as pool, held(Translator):
            futures = queued(pool, client, "/api/translate", [{"input": it} for it in ("猫", "猫", "秘密", "猫")])
        assert [it.result().status_code for it in futures] == [200, 200, 500, 200]
        client.post("/translate?q=secret&source=zh&target=en")
        client.post("/secret")
    log = capfd.readouterr().err
    assert "KeyError" in log and "/api/translate 200" in log and not re.search("秘密|猫|secret", log)


def test_a_full_queue_is_rejected_with_retry_after(models, held):
    with running({"zh-en": models["zh-en"]}, limit={"queue": 2}) as client:
        with ThreadPoolExecutor(2) as pool, held(Translator):
            futures = queued(pool, client, "/api/translate", [{"input": "猫"}] * 2)
            refused = client.post("/api/translate", json={"input": "猫"})
        assert refusal(refused, 429) and refused.headers["Retry-After"] == "1"
        assert all(answer(it.result()) for it in futures) and answer(
            client.post("/api/translate", json={"input": "猫"})
        )


@pytest.fixture(params=["native", "pytorch"])
def steps(request, monkeypatch):
    """The rows at each step of any search: its beams in the native decoder, and its open hypotheses in PyTorch."""
    counts, step, native_steps = [], Search.next_scores, NativeSearch.steps
    monkeypatch.setattr(Search, "next_scores", lambda self: counts.append(len(self.generated)) or step(self))
    monkeypatch.setattr(NativeSearch, "steps", lambda self: (counts.append(len(it)) or it for it in native_steps(self)))
    if request.param == "pytorch":
        without_native_decoder(monkeypatch)
    return counts


@pytest.mark.parametrize("more", [{}, {"stream": True}, {"beam": 2}])
def test_a_disconnect_cancels_the_request(client, steps, more):
    with connect(client, "/api/generate", LONG | more):
        wait_until(lambda: steps)
    wait_until(lambda: load_of(client) == (0, 0))
    assert len(steps) < 3000


def test_a_disconnect_removes_the_request_from_a_shared_batch(client, held, steps):
    body = LONG | {"min_tokens": 600, "max_tokens": 600}
    with ThreadPoolExecutor(1) as pool:
        with held(Generator), connect(client, "/api/generate", body):
            wait_until(lambda: load_of(client) == (0, 1))
            staying, leaving = (
                pool.submit(client.post, "/api/generate", json=body),
                connect(client, "/api/generate", body),
            )
            wait_until(lambda: load_of(client) == (2, 1))
        wait_until(lambda: 2 in steps)
        leaving.close()
        assert answer(staying.result())["results"][0]["tokens"] == 600 and steps[-1] == 1


def test_a_slow_batch_does_not_hold_up_other_work(client, held):
    with held(Generator), connect(client, "/api/generate", LONG):
        wait_until(lambda: load_of(client) == (0, 1))
        assert answer(client.post("/api/tag", json={"input": "Tom"}))
    wait_until(lambda: load_of(client) == (0, 0))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Servers run one batch at a time, so that work which never pauses would keep all other waiting."""
    monkeypatch.setattr(scheduler, "Scheduler", lambda exclusive, real=scheduler.Scheduler: real(exclusive=True))


SENTENCE = "汤姆追逐杰瑞。"
LIBRE = {"source": "zh", "target": "en"}
LONG_AND_SHORT = {
    "list": ("/api/translate", {"model": "zh-en", "input": [SENTENCE * 14] * 1000}, {"input": SENTENCE}),
    "paragraph": ("/api/translate", {"model": "zh-en", "input": SENTENCE * 14_000}, {"input": SENTENCE}),
    "lines": ("/translate", LIBRE | {"q": f"{SENTENCE}\n" * 12_000}, {"q": SENTENCE}),
    "summary": ("/api/summarize", {"model": "t5", "input": "A dog runs. " * 8000, "max_tokens": 40}, {"input": "A"}),
    "contexts": ("/api/answer", {"input": "Who?", "context": "Tom came. " * 9900}, {"context": "Tom came."}),
    "generation": ("/api/generate", LONG, {"min_tokens": 3, "max_tokens": 3}),
    "prompts": ("/v1/completions", {"model": "poet", "prompt": ["a"] * 1000, "max_tokens": 400}, {"prompt": "a"}),
}


def assert_answered_first(models, path, long, short):
    with running(models) as client, contextlib.ExitStack() as stack:
        others = [stack.enter_context(connect(client, path, long)) for _ in range(4)]
        wait_until(lambda: sum(load_of(client)) == 4)
        assert answer(client.post(path, json=long | short))
        answered, _, _ = select.select(others, [], [], 0)
        assert not answered


@pytest.mark.parametrize("case", LONG_AND_SHORT)
@pytest.mark.slow
def test_a_short_request_is_answered_before_four_long_ones(models, as_on_a_gpu, case):
    assert_answered_first(models, *LONG_AND_SHORT[case])


def test_a_short_recording_is_transcribed_before_four_long_ones(models, as_on_a_gpu):
    samples, rate = soundfile.read(short := recording("short.wav"))
    soundfile.write("long.wav", np.resize(samples, 3_000_000), rate)
    assert_answered_first(models, "/api/transcribe", {"input": encoded("long.wav")}, {"input": encoded(short)})


def test_slices_change_no_result_and_a_gpu_is_never_shared(models, as_on_a_gpu, monkeypatch, pairs):
    def watched(self):
        assert alone.acquire(blocking=False)
        threads.append(threading.get_ident())
        time.sleep(0.001)  # Any other thread that may run does so now.
        alone.release()
        return step(self)

    without_native_decoder(monkeypatch)
    alone, threads, step = threading.Lock(), [], Search.next_scores
    text = "".join(chinese for chinese, _ in pairs[:10])
    requests = [("zh-en", "translate", text, {"beam": beam, "align": True}) for beam in (2, 3)]
    requests += [("poet", "generate", "a", {"min_tokens": 40, "max_tokens": 40, "seed": seed}) for seed in (1, 2)]
    expected = [getattr(models[name], task)(given, details=True, **options) for name, task, given, options in requests]
    monkeypatch.setattr(Search, "next_scores", watched)
    for name in ("scheduler._SLICE_SECONDS", "scheduler._GRACE_SECONDS", "batcher._WAIT_FOR_OTHER_KEY"):
        monkeypatch.setattr(f"zhuyi.server.{name}", 0)
    with running(models) as client, ThreadPoolExecutor(4) as pool:
        futures = [
            pool.submit(client.post, f"/api/{task}", json={"model": name, "input": given, **options})
            for name, task, given, options in requests
        ]
        assert [answer(it.result())["results"] for it in futures] == [[{"index": 0} | it] for it in expected]
    assert len(list(itertools.groupby(threads))) > len(requests)
