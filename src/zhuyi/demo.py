"""`zhuyi demo`: a real translation model, trained in under a minute on sentences from a small grammar."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from zhuyi import api
from zhuyi.console import say
from zhuyi.data.synthetic import generate_pairs
from zhuyi.runs.train import train
from zhuyi.storage.atomic import write_atomic
from zhuyi.storage.folder import ModelFolder

_TRAIN_SIZE = 10_000
_VALID_SIZE = 200
_TEST_SIZE = 300
_SHOWN_EXAMPLES = 6
_SETTINGS = {
    # So few phrases recur here that each would become one token. Characters show more of what attention does.
    "source_vocabulary": 1,
    "width": 64,
    "heads": 2,
    "encoder_layers": 2,
    "decoder_layers": 1,
    "dropout": 0.15,
    "token_dropout": 0,
    # So small a grammar needs neither, and its characters align better without.
    "lexicon_pairs": 0,
    "subword_dropout": 0,
}
_TRACED_SENTENCE = "帮助玛丽的医生明天会在公园追逐两只聪明的猫。"


def run_demo(out: Path, options: dict[str, Any], started: float, show: Callable[[str], None]) -> None:
    """Train a model in the folder `out`, and `show` its translations of held-out sentences."""
    say("The demo trains a Chinese → English Transformer from scratch.")
    say("Its corpus is synthetic: a small grammar writes the pairs, so the model learns only that grammar's words.\n")
    pairs = [(pair.chinese, pair.english) for pair in generate_pairs(_TEST_SIZE + _VALID_SIZE + _TRAIN_SIZE)]
    test_pairs = pairs[:_TEST_SIZE]
    valid_pairs = pairs[_TEST_SIZE : _TEST_SIZE + _VALID_SIZE]
    train_pairs = pairs[_TEST_SIZE + _VALID_SIZE :]

    folder = ModelFolder(out)
    test_file = folder.path / "demo.tsv"
    test_table = "".join(f"{chinese}\t{english}\n" for chinese, english in [("zh", "en"), *test_pairs]).encode()
    defaults = {
        "out": out,
        "valid": valid_pairs,
        "source_lang": "zh",
        "target_lang": "en",
        "set": _SETTINGS,
        "overwrite": _is_earlier_demo(folder, test_file, test_table),
    }
    train("translate", train_pairs, defaults | options, started)
    write_atomic(test_file, test_table)

    model = api.load(out, device=options.get("device"))
    _show_translations(model, test_pairs, test_file, show)
    page = folder.path / "attention.html"
    model.trace(_TRACED_SENTENCE).save(page, words=True)
    show(f"To see its attention weights, open this in a browser:  {page.absolute()}\n")
    show(f'Try it:  zhuyi translate {shlex.quote(str(out))} "{_TRACED_SENTENCE}"\n')
    show("Now train on your own files, one sentence a line:\n")
    show("  zhuyi train translate train.zh train.en -o zh-en --time 5m")


def _show_translations(
    model: api.Model, pairs: Sequence[tuple[str, str]], test_file: Path, show: Callable[[str], None]
) -> None:
    """Translate the test set, and show the first translations and the number of exact matches."""
    outputs = model.translate([chinese for chinese, _ in pairs])
    show("\nSentences that it has not seen:\n")
    for (chinese, english), output in zip(pairs[:_SHOWN_EXAMPLES], outputs, strict=False):
        show(f"  {chinese}\n  → {output}")
        if output != english:
            show(f"    (it should be: {english})")
        show("")
    correct = sum(output == english for (_, english), output in zip(pairs, outputs, strict=True))
    show(f"{correct} of {len(pairs)} unseen sentences are exactly right. They are in {test_file}.\n")


def _is_earlier_demo(folder: ModelFolder, test_file: Path, test_table: bytes) -> bool:
    """Tell whether the folder holds an earlier demo, which may be replaced, and no model of the user's own."""
    if not test_file.is_file() or test_file.read_bytes() != test_table:
        return False
    return not folder.manifest.exists() or folder.read_manifest().training.get("examples") == _TRAIN_SIZE
