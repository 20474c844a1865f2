"""The server under load, under abuse, and under schemathesis. It takes about a quarter of an hour, on Linux."""

import argparse
import asyncio
import base64
import contextlib
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from common import DATA, ZHUYI, read_lines, row, split_files

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.append(str(TESTS.parent))
GERMAN, ENGLISH = map(read_lines, split_files("multi30k", "test", ("de", "en")))
CLIENTS = 16
Request = tuple[str, Any]
"""A path and a body."""


class Server(NamedTuple):
    port: int
    pid: int
    log: Path

    @property
    def megabytes(self) -> float:
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * 1024 / 1e6


@contextlib.contextmanager
def serving(*arguments: object) -> Iterator[Server]:
    with tempfile.NamedTemporaryFile() as file:
        process = subprocess.Popen([*ZHUYI, "serve", *map(str, arguments), "--port=0"], stderr=file)
        while not (found := re.search(r"127\.0\.0\.1:(\d+)", (log := Path(file.name)).read_text())):
            if process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.1)
        try:
            yield Server(int(found[1]), process.pid, log)
        finally:
            process.terminate()
            process.wait()
        if process.returncode or "error:" in log.read_text():
            sys.exit("".join(line for line in log.open() if not line.endswith(" ms\n")))


class Client:
    """One connection. It is this bare because it shares the cores with the server."""

    def __init__(self, server: Server) -> None:
        self._port, self._streams = server.port, None

    async def send(self, path: str, body: Any) -> None:
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port, limit=2**24)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        self._streams[1].write(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)

    async def post(self, path: str, body: Any) -> tuple[int, bytes]:
        await self.send(path, body)
        head = await self._streams[0].readuntil(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head)
        content = (
            self._streams[0].readexactly(int(length[1])) if length else self._streams[0].readuntil(b"\r\n0\r\n\r\n")
        )
        return int(head[9:12]), await content

    async def answered(self, path: str, body: Any) -> None:
        status, content = await self.post(path, body)
        if status != 200:
            raise RuntimeError(f"{path} gave {status}: {content.decode()}")

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None


async def translate_all(server: Server, bodies: list[Any], clients: int) -> tuple[float, list[float], list[str]]:
    """Requests a second, each one's seconds, and the texts."""
    waiting, seconds, texts = iter(enumerate(bodies)), [], [""] * len(bodies)

    async def work(client: Client) -> None:
        for number, body in waiting:
            began = time.perf_counter()
            _, content = await client.post("/api/translate", body)
            seconds.append(time.perf_counter() - began)
            texts[number] = json.loads(content)["results"][0]["text"]
        client.close()

    began = time.perf_counter()
    await asyncio.gather(*(work(Client(server)) for _ in range(clients)))
    return len(bodies) / (time.perf_counter() - began), seconds, texts


def throughput(translator: Path) -> None:
    row("Model", "Clients", "Sentences/s", "Ratio", "Median ms", "99th percentile ms", "The same as alone")
    for model, bodies in (
        (translator, [{"input": text} for text in GERMAN[:480]]),
        ("google-t5/t5-small", [{"input": text, "target_lang": "de"} for text in ENGLISH[:96]]),
    ):
        with serving(model) as server:
            asyncio.run(translate_all(server, bodies[-32:], 4))
            rounds = [[asyncio.run(translate_all(server, bodies, count)) for count in (1, CLIENTS)] for _ in range(3)]
        rates = [statistics.median(runs[side][0] for runs in rounds) for side in (0, 1)]
        for side, count in enumerate((1, CLIENTS)):
            cuts = statistics.quantiles([1000 * it for runs in rounds for it in runs[side][1]], n=100)
            same = min(sum(map(str.__eq__, runs[side][2], rounds[0][0][2])) for runs in rounds)
            figures = f"{rates[side]:.1f}", f"{rates[side] / rates[0]:.1f}", f"{cuts[49]:.0f}", f"{cuts[98]:.0f}"
            row(Path(model).name, count, *figures, f"{same} of {len(bodies)}")


async def waits_beside(server: Server, long: list[Request], short: Request, seconds: float) -> list[float]:
    """Time the short request again and again, while each long one is sent anew as soon as it is answered."""

    async def keep_busy(request: Request) -> None:
        with contextlib.closing(client := Client(server)):
            while True:
                await client.answered(*request)

    busy, waits = [asyncio.create_task(keep_busy(request)) for request in long], []
    end = time.perf_counter() + seconds
    with contextlib.closing(client := Client(server)):
        while time.perf_counter() < end:
            await asyncio.sleep(0.2)
            began = time.perf_counter()
            await client.answered(*short)
            waits.append(time.perf_counter() - began)
    for task in busy:
        if not task.cancel():
            task.result()  # It has failed.
    return waits


def fairness_trials(scratch: Path) -> dict[str, tuple[list[Request], Request]]:
    """By their description, four long requests and a short one."""
    import numpy as np
    import soundfile

    def four(path: str, body: dict[str, Any], short: dict[str, Any]) -> tuple[list[Request], Request]:
        return [(path, body)] * 4, (path, body | short)

    german, english = ("\n".join(lines * 2)[:99_000] for lines in (GERMAN, ENGLISH))
    german_paragraph, english_paragraph = german.replace("\n", " "), english.replace("\n", " ")
    own, t5 = {"model": "de-en"}, {"model": "t5", "target_lang": "de"}
    sentence, english_sentence = {"input": GERMAN[1]}, {"input": ENGLISH[1]}
    # Requests with different options share no batch.
    essays = [{"model": "gpt", "input": "Once", "min_tokens": 900 + n, "max_tokens": 1000} for n in range(4)]
    prompts = {"model": "gpt", "prompt": [english_paragraph[:3300]] * 30}
    samples, rate = soundfile.read(clip := DATA / "speech_samples" / "1089-134691-0000.wav")
    soundfile.write(talk := scratch / "talk.wav", np.resize(samples, 500 * rate), rate)
    long_sound, short_sound = (base64.b64encode(file.read_bytes()).decode() for file in (talk, clip))
    return {
        "Multi30k model, a list": four("/api/translate", own | {"input": german.split("\n")[:1000]}, sentence),
        "Multi30k model, a paragraph": four("/api/translate", own | {"input": german_paragraph}, sentence),
        "Multi30k model, lines to `/translate`": four(
            "/translate", {"q": german, "source": "de", "target": "en"}, {"q": GERMAN[1]}
        ),
        "`t5-small`, a paragraph": four("/api/translate", t5 | {"input": english_paragraph}, english_sentence),
        "`t5-small`, a summary": (
            [("/api/summarize", {"model": "t5", "input": english})] * 4,
            ("/api/translate", t5 | english_sentence),
        ),
        "DistilBERT, a context": four(
            "/api/answer", {"input": "Who runs?", "context": english}, {"context": ENGLISH[1]}
        ),
        "DistilGPT-2, 30 long prompts": four("/v1/completions", prompts, {"prompt": ENGLISH[1]}),
        "DistilGPT-2, 900 new tokens": (
            [("/api/generate", essay) for essay in essays],
            ("/v1/completions", {"model": "gpt", "prompt": ENGLISH[1]}),
        ),
        "`whisper-tiny`, 500 s": four("/api/transcribe", {"input": long_sound}, {"input": short_sound}),
    }


def fairness(translator: Path, scratch: Path, seconds: float) -> None:
    models = [f"de-en={translator}", "t5=google-t5/t5-small", "gpt=distilbert/distilgpt2", "openai/whisper-tiny"]
    row("Four long requests", "A short one alone, s", "Beside them: median, s", "Longest, s", "Tries")
    with serving(*models, "distilbert/distilbert-base-cased-distilled-squad") as server:
        for name, (long, short) in fairness_trials(scratch).items():
            alone = asyncio.run(waits_beside(server, [], short, seconds / 4))
            beside = asyncio.run(waits_beside(server, long, short, seconds))
            row(name, *(f"{it:.2f}" for it in (min(alone), statistics.median(beside), max(beside))), len(beside))


def small_models(scratch: Path) -> list[str]:
    """One for each task that a translator lacks."""
    from tests.support.checkpoints import build

    tiny = [f"{name}={build(scratch, name)}" for name in ("t5", "llama", "bert-fill", "bert-tag", "bert-answer")]
    own = ("classifier", "captioner", "transcriber", "tree", "language-model")
    return [*tiny, *(str(TESTS / "fixtures" / "format-1" / name) for name in own)]


def good_requests(scratch: Path) -> list[tuple[str, Any]]:
    from tests.support.media import picture, recording

    files = picture(scratch / "a.png"), recording(scratch / "a.wav")
    image, sound = (base64.b64encode(Path(file).read_bytes()).decode() for file in files)
    requests = []
    for number, (german, english) in enumerate(zip(GERMAN[:100], ENGLISH, strict=False)):
        asked = {"model": "llama", "messages": [{"role": "user", "content": english[:20]}], "max_tokens": 8}
        requests += [("/api/translate", {"model": "de-en", "input": german})] * 3
        requests += [
            ("/api/translate", {"model": "de-en", "input": GERMAN[number : number + 1 + number % 9], "beam": 1}),
            ("/translate", {"q": german, "source": "de", "target": "en"}),
            ("/api/trace", {"model": "de-en", "input": german, "format": "html"}),
            ("/v1/chat/completions", asked | {"stream": number % 2 == 0}),
            ("/v1/completions", {"model": "llama", "prompt": english[:20], "temperature": 1, "seed": number % 3}),
            [
                ("/api/summarize", {"model": "t5", "input": english, "max_tokens": 8, "min_tokens": 0}),
                ("/api/fill", {"input": f"{english} [MASK]"}),
                ("/api/tag", {"input": english}),
                ("/api/answer", {"input": "Who?", "context": english}),
                ("/api/classify", {"model": "classifier", "input": english}),
                ("/api/caption", {"input": image}),
                ("/api/transcribe", {"input": sound}),
            ][number % 7],
        ]
    return requests


BAD = [
    ("/api/translate", b"{"),
    ("/api/translate", {"model": "../de-en", "input": "Hund"}),
    ("/api/translate", {"model": "de-en", "input": "Hund", "beam": 10**6}),
    ("/api/translate", {"model": "de-en", "input": "Hund " * 30_000}),
    ("/api/translate", {"model": "de-en", "input": "Hund", "ablate": ["cross:99:0"]}),
    ("/api/trace", {"model": "de-en", "input": "Hund " * 3000}),
    ("/api/caption", {"input": "AAAA"}),
    ("/translate", {"q": "Hund", "source": "de", "target": "xx"}),
    ("/v1/chat/completions", {"model": "llama", "messages": [{"role": "assistant", "content": "Hi"}]}),
]
SLOW = [
    ("/api/translate", {"model": "de-en", "input": GERMAN[:500]}),
    ("/api/translate", {"model": "de-en", "input": GERMAN[0]}),
    (
        "/api/generate",
        {"model": "language-model", "input": "a", "min_tokens": 4000, "max_tokens": 4000, "stream": True},
    ),
]


def essence(path: str, content: bytes) -> list[bytes]:
    """An answer's texts and labels, without ids, times and the last digits of scores."""
    found = re.findall(rb'"(?:text|label|content|translatedText)": ?"((?:[^"\\]|\\.)*)"', content)
    return [b"".join(found)] if path.startswith("/v1/") else found


async def mixed(server: Server, good: list[tuple[str, Any]], count: int) -> None:
    rng, tally, memory, alone = random.Random(0), Counter[str](), [], Client(server)
    expected = [essence(path, (await alone.post(path, body))[1]) for path, body in good]
    alone.close()
    numbers, began = iter(range(count)), time.perf_counter()

    async def work(client: Client) -> None:
        for number in numbers:
            if number % (count // 10) == 0:
                memory.append(server.megabytes)
            if (luck := rng.random()) < 0.05:
                await client.send(*rng.choice(SLOW))
                await asyncio.sleep(rng.random() * 0.05)
                client.close()
                tally["abandoned"] += 1
            elif luck < 0.1:
                status, _ = await asyncio.wait_for(client.post(*rng.choice(BAD)), 60)
                tally[f"bad, {status}"] += 1
            else:
                path, body = good[which := rng.randrange(len(good))]
                status, content = await asyncio.wait_for(client.post(path, body), 60)
                tally[f"good, {status}, {'as' if essence(path, content) == expected[which] else 'NOT as'} alone"] += 1
        client.close()

    await asyncio.gather(*(work(Client(server)) for _ in range(CLIENTS)))
    print(dict(tally), f"in {time.perf_counter() - began:.0f} s")
    print("MB after each tenth:", *(f"{it:.0f}" for it in [*memory, server.megabytes]), flush=True)


def schemathesis(server: Server, names: list[str], scratch: Path, examples: int) -> None:
    """Random names would all end in 404, so a hook gives most requests a model that is there, and fewer options."""
    hook = f"""import random, schemathesis
@schemathesis.hook
def map_body(context, body):
    able = {json.dumps(names)}
    task = context.operation.path.replace("chat/completions", "chat").replace("completions", "generate").split("/")[-1]
    able = [name for name, tasks in able if task in tasks or task == "trace"]
    if not isinstance(body, dict) or random.random() < 0.05:
        return body
    if random.random() < 0.7:  # Many options at once nearly always contradict each other.
        kept = {{"input", "q", "messages", "prompt", *random.sample(sorted(body), min(2, len(body)))}}
        body = {{key: value for key, value in body.items() if key in kept}}
    if task == "answer":
        body = {{"context": "Tom came."}} | body
    if context.operation.path == "/translate":
        return body | {{"source": random.choice(["de", "auto"]), "target": "en"}}
    return body | {{"model": random.choice(able)}}
"""
    (scratch / "hooks.py").write_text(hook)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"http://127.0.0.1:{server.port}/openapi.json"]
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command += ["--checks", checks, "--max-examples", examples, "--seed", 0, "--request-timeout", 120, "--no-color"]
    done = subprocess.run(list(map(str, command)), cwd=scratch, env={"SCHEMATHESIS_HOOKS": "hooks", "PYTHONUTF8": "1"})
    print(Counter(re.findall(r"(?m) (\d{3}) \d+ ms$", server.log.read_text())), f"exit status {done.returncode}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="A German → English model, as translation.py --keep leaves one.")
    parser.add_argument("parts", nargs="*", default=["throughput", "fairness", "mixed", "schemathesis"])
    parser.add_argument("--seconds", type=float, default=12, help="Of each trial of fairness.")
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--examples", type=int, default=300, help="Of schemathesis, for each route.")
    options = parser.parse_args()
    if "throughput" in options.parts:
        throughput(options.model)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if "fairness" in options.parts:
            fairness(options.model, scratch, options.seconds)
        needs_models = {"mixed", "schemathesis"} & {*options.parts}
        models = [f"de-en={options.model}", *small_models(scratch)] if needs_models else []
        if "mixed" in options.parts:
            with serving(*models) as server:
                asyncio.run(mixed(server, good_requests(scratch), options.requests))
        if "schemathesis" in options.parts:
            with serving(*models, "--limit=tokens=64") as server:
                listed = [line.split(": ") for line in server.log.read_text().splitlines() if ": " in line]
                schemathesis(server, [(it, tasks.split(", ")) for it, tasks in listed], scratch, options.examples)
