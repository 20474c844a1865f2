"""Writing a file costs the user no other file and no permission, here and under the rules of Windows."""

import contextlib
import errno
import os
import shutil
import stat
import sys
import threading
from pathlib import Path

import pytest

import zhuyi
from tests.support import run_result, write, write_pairs
from tests.support.media import picture, recording
from tests.support.samples import FIXTURES
from zhuyi.cli import run
from zhuyi.storage import atomic
from zhuyi.storage.atomic import open_atomic, write_atomic
from zhuyi.storage.output import check_output

SAMPLES, TOM = FIXTURES / "format-1", "汤姆追逐杰瑞"
FOREIGN = "not a kind of file that this command writes"
has_modes = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize(
    "command, make, names",
    [
        (["transcribe", SAMPLES / "transcriber"], recording, ["a.wav", "b.wav"]),
        (["caption", SAMPLES / "captioner"], picture, ["a.jpg", "b.jpg"]),
        (["show", SAMPLES / "captioner"], picture, ["a.png", "b.png"]),
    ],
)
def test_a_glob_after_o_costs_no_file(cli, command, make, names):
    first, second = map(make, names)
    before = first.read_bytes()
    assert FOREIGN in cli(*command, "-o", first, second).refusal and first.read_bytes() == before
    assert "an input too" in cli(*command, "-o", second, second, "--overwrite").refusal
    assert cli(*command, "-o", first, second, "--overwrite").status == 0 and first.read_bytes() != before


@pytest.mark.parametrize(
    "name, content",
    [
        ("data", b"\x00\x01"),
        ("notes.txt", "你好".encode("gbk")),
        ("script", "#!/bin/sh\n"),
        ("main.py", "print(1)\n"),
        ("zh.PO", 'msgid ""\n'),
        ("film.srt", "1\n"),
        ("train.tsv", "a\tb\n"),
        ("train.csv", "Title\na;b\n"),
        ("config.json", '{\n  "flags": 1\n}\n'),
        ("en.json", '{"save": "Save"}'),
    ],
)
def test_lines_do_not_replace_a_file_of_another_kind(name, content):
    with pytest.raises(zhuyi.InputError, match=FOREIGN):
        check_output(write(name, content), [])
    check_output(Path(name), [], overwrite=True)


@pytest.mark.parametrize(
    "name, content", [("hyp.pl", "Pies.\n"), ("out", "猫\n" * 2**18 + "猫"), ("labels.csv", "a\nb\n"), ("a.wav", "")],
    ids=range(4),
)  # fmt: skip
def test_lines_replace_earlier_lines(name, content):
    check_output(write(name, content), [])


@pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
def test_each_command_replaces_its_own_output_and_another_only_on_request(cli, trained, pairs):
    files, sound = write_pairs("test", pairs[:2]), recording("a.wav")
    commands = {
        "a.json": ["translate", trained, TOM, "--n-best=2", "-o"],
        "b.json": ["score", trained, *files, "--json", "-o"],
        "c.json": ["align", trained, *files, "--json", "-o"],
        "d.txt": ["evaluate", trained, *files, "-o"],
        "e.vec": ["words", trained, "--export"],
        "f.srt": ["transcribe", SAMPLES / "transcriber", sound, "-o"],
        "g.svg": ["words", SAMPLES / "lstm", "Tom", "--plot"],
        "h.pdf": ["align", trained, *files, "--plot"],
        **{name: ["show", trained, TOM, "-o"] for name in ("i.html", "j.json", "k.safetensors")},
    }
    for name, command in commands.items():
        shutil.copy(trained / "model.safetensors", name)
        assert FOREIGN in cli(*command, name).refusal
        assert cli(*command, name, "--overwrite").status == 0
        assert cli(*command, name).status == 0, name


def test_python_has_the_same_guard(model, trained):
    weights, trace = Path(shutil.copy(trained / "model.safetensors", ".")), model.trace(TOM)
    with pytest.raises(zhuyi.InputError, match=FOREIGN):
        trace.save(weights)
    trace.save(weights, overwrite=True)
    assert zhuyi.Trace.load(weights).source == TOM


def test_the_file_on_standard_input_is_an_input(trained, monkeypatch, capfd):
    with write("a.zh", TOM).open(encoding="utf-8") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert run(["translate", str(trained), "-o", "a.zh"]) == 2
    assert "an input too" in capfd.readouterr().err and Path("a.zh").read_bytes() == TOM.encode()


@has_modes
@pytest.mark.parametrize("wanted", [0o600, 0o664, 0o755])
def test_a_replaced_file_keeps_its_mode_from_the_first_byte(wanted):
    (path := write("a.txt", "old")).chmod(wanted)
    with open_atomic(path) as file:
        assert mode(file.name) == wanted
    write_atomic(Path("new.txt"), "")
    assert mode(path) == wanted and mode("new.txt") == mode(write("plain.txt", ""))


@has_modes
def test_a_replaced_model_keeps_its_modes(train):
    train("--steps", 1)
    files = list(Path("model").rglob("*.*"))
    for path in files:
        path.chmod(0o600)
    assert train("--steps", 1, "--overwrite").status == 0
    assert {mode(path) for path in files} == {0o600}


@has_modes
@pytest.mark.parametrize("kind", ["transformers", "ctranslate2"])
def test_a_replaced_export_keeps_its_modes(cli, checkpoint, kind):
    command = ["export", checkpoint("gpt2"), "--format", kind, "-o", "out", "--overwrite"]
    cli(*command)
    for path in Path("out").iterdir():
        path.chmod(0o600)
    assert cli(*command).status == 0 and {mode(path) for path in Path("out").iterdir()} == {0o600}


def test_two_writers_of_one_file_each_leave_a_whole_one():
    path = Path("长" * 80)
    with open_atomic(path) as first:
        first.write(b"first, ")
        write_atomic(path, "second")
        assert path.read_text() == "second"
        first.write(b"whole")
    assert path.read_text() == "first, whole" and list(Path().iterdir()) == [path]


def test_the_next_run_removes_what_a_killed_one_was_writing(cli, train):
    train("--steps", 1)
    dead = write("model/.model.safetensors.0a1b2c3d.partial", "half")
    with open_atomic(Path("model/out.txt")):  # Another command's is left alone.
        assert cli("resume", "model", "--steps", 1).status == 0
    assert not dead.exists() and Path("model/out.txt").exists()


@pytest.fixture
def windows(monkeypatch):
    """Windows refuses to rename, replace or delete a file that is open or mapped. Linux can tell which those are."""
    if not Path("/proc/self/maps").exists():
        pytest.skip("it reads /proc")

    def is_in_use(path):
        names = [line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
        names += [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        return os.path.realpath(path) in names

    def guarded(function):
        def call(*paths, **options):
            if any(map(is_in_use, paths)):
                raise PermissionError(errno.EACCES, "Access is denied", str(paths[0]))
            return function(*paths, **options)

        return call

    monkeypatch.setattr(atomic, "IS_WINDOWS", True)
    monkeypatch.setattr(atomic, "_WAIT_SECONDS", 0.1)
    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))


def test_on_windows_a_writer_waits_for_a_reader(windows, monkeypatch):
    monkeypatch.setattr(atomic, "_WAIT_SECONDS", 60)
    reader = write("a.txt", "old").open()
    threading.Timer(0.1, reader.close).start()
    write_atomic(Path("a.txt"), "new")
    assert reader.closed and Path("a.txt").read_text() == "new"


def test_on_windows_a_file_that_stays_open_costs_neither_version(cli, trained, model, windows):
    with write("a.txt", "old").open():
        outcome = cli("translate", trained, TOM, "-o", "a.txt")
    [kept] = atomic.partial_files(Path("a.txt"))
    assert outcome.status == 1 and "open in another program" in outcome.err and kept.name in outcome.err
    assert Path("a.txt").read_text() == "old" and kept.read_text() == model.translate(TOM) + "\n"


@pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
def test_on_windows_a_run_saves_beside_a_loaded_model_and_mapped_data(cli, train, pairs, at_step, windows, monkeypatch):
    monkeypatch.setattr("zhuyi.storage.run_data._MAX_BYTES_IN_MEMORY", 0)
    train("--steps", 3, out="alone")
    loaded = []
    at_step(2, lambda: loaded.append(zhuyi.load("model")))
    assert train("--steps", 3).status == 0 and run_result("model") == run_result("alone")
    assert cli("resume", "model", "--steps", 1, *(f"--data={it}" for it in write_pairs("b", pairs[:30]))).status == 0
    assert train("--steps", 1, "--overwrite").status == 0 and isinstance(loaded[0].translate(TOM, max_tokens=2), str)
    assert train(files=["no.zh", "no.en"], out="refused").refusal and not Path("refused").exists()


def test_on_windows_a_reader_waits_for_a_file_that_is_being_replaced(trained, windows, monkeypatch):
    busy, real_open = {"zhuyi.json", "model.safetensors"}, Path.open

    def open_once_free(path, *arguments, **options):
        with contextlib.suppress(KeyError):
            busy.remove(path.name)
            raise PermissionError(errno.EACCES, "Access is denied")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_once_free)
    assert zhuyi.load(trained).tasks == ["translate"] and not busy
