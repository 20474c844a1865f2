"""Mangle files of every format, and those of models. Each must be read, or refused with `InputError`."""

import argparse
import contextlib
import csv
import gzip
import io
import json
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet

import zhuyi
from zhuyi.config.options import FileOptions
from zhuyi.config.settings import Settings, read_config
from zhuyi.data.corpus import read_corpora
from zhuyi.data.filtering import Selection
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.run_data import RunData
from zhuyi.training.checkpoint import read_checkpoint

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.support.checkpoints import build
from tests.support.media import picture, recording

MODEL = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "format-1" / "translator"
ROWS = [
    ("de", "en"),
    ("Grüße, „Welt“", 'Say "hi"'),
    ("你好，世界。", "Hello; world"),
    ("007", "1.5"),
    ("Straße", "street"),
]
PARTS = [*(bytes([byte]) for byte in b"\"'\t,;\n\r\0\\{}[]<>&:-09 "), b"\xff\xfe", b"\xef\xbb\xbf", b"null", b"1e999"]
PARTS += [b"\\ud800", b"&#0;", b"<seg>", b"</tu>", b"<![CDATA[", b"sep=", b"[" * 3000, b"9" * 5000, b"\xed\xa0\x80"]


VALUES = [None, True, 0, -1, 1, 3, 10**12, 0.5, "", "a", [], [[]], [1], ["a"], [None], {}, {"a": 1}, {"0": None}]


def with_other_value(value: object, rng: random.Random) -> object:
    """Still JSON, so that it gets past the parser."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_other_value(value[key], rng)
    return value


def mangled(content: bytes, rng: random.Random) -> bytes:
    if content.startswith(b"PK") and rng.random() < 0.8:  # Past the archive's checksums, to what is inside.
        packed = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(packed, "w") as new:
            chosen = rng.choice(old.namelist())
            for name in old.namelist():
                new.writestr(name, mangled(old.read(name), rng) if name == chosen else old.read(name))
        return packed.getvalue()
    if content.startswith(b"{") and rng.random() < 0.6:
        with contextlib.suppress(ValueError):
            return json.dumps(with_other_value(json.loads(content), rng)).encode()
    for _ in range(rng.randint(1, 4)):
        place, other = rng.randint(0, min(len(content), rng.choice([300, 10**9]))), rng.randint(0, len(content))
        added = rng.choice([b"", rng.choice(PARTS), rng.randbytes(1), content[other : other + 20]])
        content = content[:place] + added + content[place + rng.choice([0, 1, len(added), 10, rng.randint(0, 400)]) :]
    return content


def tables(folder: Path) -> Iterator[Path]:
    records = [{"translation": dict(zip(ROWS[0], row, strict=True))} for row in ROWS[1:]]
    commas, tabs = io.StringIO(), "".join("\t".join(row) + "\n" for row in ROWS)
    csv.writer(commas).writerows(ROWS)
    unit = '<tu><tuv xml:lang="de"><seg>{}</seg></tuv><tuv xml:lang="en"><seg>{}</seg></tuv></tu>\n'
    tus = "".join(unit.format(*row) for row in ROWS[1:])
    contents = {
        "a.tsv": tabs.encode(),
        "a.txt": tabs.encode("utf-16"),
        "b.txt": (tabs + "我们今天去学校看书，他说这个问题很难回答。\tWe read.\n" * 3).encode("gb18030"),
        "a.tsv.gz": gzip.compress(tabs.encode()),
        "a.csv": commas.getvalue().encode(),
        "a.jsonl": "\n".join(map(json.dumps, records)).encode(),
        "a.json": json.dumps(records, indent=1).encode(),
        "a.tmx": f'<?xml version="1.0" encoding="UTF-8"?><tmx><header srclang="de"/><body>{tus}</body></tmx>'.encode(),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    book = openpyxl.Workbook()
    for row in [*ROWS, (1.5, "=A1")]:
        book.active.append(row)
    book.save(folder / "a.xlsx")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), folder / "a.parquet")
    return (folder / name for name in [*contents, "a.xlsx", "a.parquet"])


def read_pairs(path: Path) -> None:
    selection = Selection(read_corpora([path], FileOptions.parse({}), lambda _: None))
    json.dumps(list(selection.dropped()), ensure_ascii=False).encode()


def of_pretrained(scratch: Path) -> dict[Path, Callable[[Path], object]]:
    """The files of tiny checkpoints, and test data for their tasks."""

    def use(path: Path) -> None:
        model = zhuyi.load(path.parent)
        task = model.tasks[-1] if model.tasks else "trace"
        getattr(model, task)(">>deu<< Tom [MASK]", **{"max_tokens": 2} if task in ("chat", "translate") else {})

    names = {"llama": "*", "marian": "[cgstv]*", "bert-fill": "[ct]*"}
    readers = {path: use for name, pattern in names.items() for path in sorted(build(scratch, name).glob(pattern))}
    turns = [{"role": "user", "content": "你好"}, {"role": "assistant", "content": "Tom"}]
    question = {"question": "Who?", "answers": [{"text": "Tom", "answer_start": 0}]}
    data = {
        "labels.csv": ("bert-classify", 'id,text,label\n1,"Tom, Mary",positive\n2,北京,negative\n3,a cat,neutral\n'),
        "tags.conll": ("bert-tag", "Tom\tB-PER\nin\tO\n\nNew\tB-LOC\nYork\tI-LOC\n"),
        "squad.json": (
            "bert-answer",
            json.dumps({"data": [{"paragraphs": [{"context": "Tom", "qas": [question] * 2}]}]}),
        ),
        "turns.jsonl": ("llama", f"{json.dumps({'messages': turns})}\n" * 2),
    }
    for file, (name, text) in data.items():
        (scratch / file).write_text(text, "utf-8")
        readers[scratch / file] = zhuyi.load(shutil.copytree(build(scratch, name), scratch / f"for-{file}")).evaluate
    return readers


def of_other_tasks(scratch: Path) -> dict[Path, Callable[[Path], object]]:
    """Images, recordings, the data that only zhuyi's own models take, and the saved files beside a translator's."""
    samples = Path(shutil.copytree(MODEL.parent, scratch / "samples"))

    def model(name: str) -> zhuyi.Model:
        return zhuyi.load(MODEL.parent / name)

    captioner, transcriber, generator, aligner = map(model, ("captioner", "transcriber", "language-model", "luong"))
    readers: dict[Path, Callable[[Path], object]] = {}
    for suffix in ("png", "jpg", "webp", "gif", "bmp"):
        readers[picture(scratch / f"a.{suffix}")] = lambda path: captioner.caption(path, max_tokens=1)
    for suffix in ("wav", "flac", "mp3", "ogg"):
        readers[recording(scratch / f"a.{suffix}")] = lambda path: transcriber.transcribe(path, max_tokens=1)
    for file in ("png", "wav"):  # Those above are mangled while these tables are read.
        shutil.copy(scratch / f"a.{file}", scratch / f"b.{file}")
    coco = {"images": [{"id": 1, "file_name": "b.png"}], "annotations": [{"image_id": 1, "caption": "red left"}] * 2}
    data = {
        "coco.json": (json.dumps(coco), captioner.evaluate),
        "clips.tsv": ("path\ttranscript\n" + "b.wav\tlow high\n" * 2, transcriber.evaluate),
        "summaries.jsonl": (
            '{"document": "Tom came.", "summary": ["Tom", "came"]}\n' * 2,
            model("summarizer").evaluate,
        ),
        "trees.txt": ("(1 (0 Tom) (1 (0 sat) (1 park)))\n(0 (0 Mary) (0 came))\n", model("tree").evaluate),
        "text.txt": ("Tom sat in the park.\n\n玛丽 came.\n", lambda it: (generator.evaluate(it), generator.score(it))),
        "gaps.txt": ("Tom sat in the park.\nMary came.\n", model("encoder").evaluate),
        "words.tsv": ("Tom\tMary\t9\nTom\tpark\t1.5\nsat\tcame\t5\n", lambda path: generator.words(similarity=path)),
        "links.gold": ("0-0 1p1\n0-1\n", lambda path: aligner.align([("Tom sat", "Der Tom")] * 2, gold=path)),
    }
    for file, (text, read) in data.items():
        (scratch / file).write_text(text, "utf-8")
        readers[scratch / file] = read
    for name in ("tagger", "tuned-classifier", "vit-captioner", "transcriber"):
        given = {"vit-captioner": scratch / "b.png", "transcriber": scratch / "b.wav"}.get(name, "Tom")
        readers[samples / name / "zhuyi.json"] = lambda path, given=given: zhuyi.load(path.parent).trace(given)
    readers[samples / "tagger" / "target.words"] = lambda path: zhuyi.load(path.parent).tag("Tom")
    readers[samples / "tagger.safetensors"] = lambda path: zhuyi.Trace.load(path).html()
    # Their data is not there, so even a sound request is refused, once it has been read.
    for request in ("comparison/comparison.json", "request/checkpoint/request.json"):
        readers[samples / request] = lambda path: zhuyi.resume(samples / path.relative_to(samples).parts[0])
    return readers


def main(scratch: Path, rounds: int, only: str) -> int:
    folder = ModelFolder(Path(shutil.copytree(MODEL, scratch / "model")))
    readers: dict[Path, Callable[[Path], object]] = dict.fromkeys(tables(scratch), read_pairs)
    for path in (folder.manifest, folder.weights, folder.path / "source.spm", folder.own_data.fingerprints):
        readers[path] = lambda _: zhuyi.load(folder.path).evaluate([("猫", "cat")], max_tokens=2)
    readers[folder.state], readers[folder.data] = lambda _: read_checkpoint(folder), RunData.read
    readers[folder.settings] = lambda path: Settings.parse_some(dict(list(read_config(path).items())[6:]))
    readers |= of_pretrained(scratch) | of_other_tasks(scratch)

    faults, rng = 0, random.Random(0)
    for path, read in readers.items():
        if not re.search(only, name := str(path.relative_to(scratch))):
            continue
        whole, outcomes, slowest = path.read_bytes(), Counter(), 0.0
        if path.name not in ("comparison.json", "request.json"):
            read(path)
        for _ in range(rounds):
            path.write_bytes(content := mangled(whole, rng))
            began = time.monotonic()
            try:
                with contextlib.redirect_stderr(io.StringIO()):
                    read(path)
                outcomes["read"] += 1
            except zhuyi.InputError:
                outcomes["refused"] += 1
            except Exception as error:
                if not outcomes[type(error).__name__]:
                    print(f"{name}: {content[:1200]!r}\n{traceback.format_exc(-2)}", file=sys.stderr)
                outcomes[type(error).__name__] += 1
                faults += 1
            slowest = max(slowest, time.monotonic() - began)
        path.write_bytes(whole)
        print(f"{name}: {dict(outcomes)}, the slowest in {slowest:.2f} s", flush=True)
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=300, help="For each file.")
    parser.add_argument("--only", default="", help="A pattern for the files' names.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", zhuyi.InputWarning)
    with tempfile.TemporaryDirectory() as name:
        sys.exit(1 if main(Path(name), options.rounds, options.only) else 0)
