"""`zhuyi demo`: a real translator, trained in under a minute on sentences from a small grammar."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from zhuyi import api
from zhuyi.console import say
from zhuyi.data.synthetic import generate_pairs
from zhuyi.runs.train import train
from zhuyi.storage.atomic import write_atomic
from zhuyi.storage.folder import ModelFolder

_TRAINING, _VALIDATION, _TEST, _SHOWN = 10_000, 200, 300, 6
# So few phrases recur here that each would become one token. Characters show more of what attention does.
_MODEL: dict[str, float] = {"source_vocabulary": 1, "width": 64, "heads": 2, "encoder_layers": 2, "decoder_layers": 1}
_MODEL |= {"dropout": 0.15, "token_dropout": 0}
_VIEWED = "帮助玛丽的医生明天会在公园追逐两只聪明的猫。"


def run_demo(out: Path, options: dict[str, Any], started: float, show: Callable[[str], None]) -> None:
    """Train into `out`, and `show` how the model does on sentences that it has not seen."""
    say("The demo trains a Chinese → English Transformer from scratch.")
    say("Its corpus is synthetic: a small grammar writes the pairs, so the model learns only that grammar's words.\n")
    pairs = [(pair.chinese, pair.english) for pair in generate_pairs(_TEST + _VALIDATION + _TRAINING)]
    test, validation, training = (pairs[:_TEST], pairs[_TEST : _TEST + _VALIDATION], pairs[_TEST + _VALIDATION :])

    folder = ModelFolder(out)
    mark = folder.path / "demo.tsv"
    table = "".join(f"{zh}\t{en}\n" for zh, en in [("zh", "en"), *test]).encode()
    settings = {"out": out, "valid": validation, "source_lang": "zh", "target_lang": "en", "set": _MODEL}
    train("translate", training, settings | {"overwrite": _holds_demo(folder, mark, table)} | options, started)
    write_atomic(mark, table)

    model = api.load(out, device=options.get("device"))
    outputs = model.translate([chinese for chinese, _ in test])
    show("\nSentences that it has not seen:\n")
    for (chinese, english), output in zip(test[:_SHOWN], outputs, strict=False):
        show(f"  {chinese}\n  → {output}" + ("" if output == english else f"\n    (it should be: {english})") + "\n")
    right = sum(output == english for (_, english), output in zip(test, outputs, strict=True))
    show(f"{right} of {len(test)} unseen sentences are exactly right. They are in {mark}.\n")
    view = folder.path / "attention.html"
    model.trace(_VIEWED).save(view, words=True)
    show(f"To see what its attention does, open this in a browser:  {view.absolute()}\n")
    show(f'Try it:  zhuyi translate {shlex.quote(str(out))} "{_VIEWED}"\n')
    show("Now train on your own files, one sentence a line:\n")
    show("  zhuyi train translate train.zh train.en -o zh-en --time 5m")


def _holds_demo(folder: ModelFolder, mark: Path, table: bytes) -> bool:
    """Tell whether the folder is an earlier demo's, which may be replaced, and has no model of the user's own."""
    if not mark.is_file() or mark.read_bytes() != table:
        return False
    return not folder.manifest.exists() or folder.read_manifest().training.get("examples") == _TRAINING
