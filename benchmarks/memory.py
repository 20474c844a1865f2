"""What a translation memory gains and costs, with the five-minute models of software messages.

python benchmarks/memory.py FOLDER exact guidance scale

FOLDER holds the models en-de and en-zh, as `real_text.py` trains them.
"""

import argparse
import random
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import sacrebleu
from common import read_lines, row, run, split_files, write_lines

import zhuyi

LANGUAGES = ("de", "zh")
CATALOGUE_MESSAGES = 10_000


def files(language: str, split: str) -> list[Path]:
    return split_files(f"l10n_en_{language}", split, ("en", language))


def pairs(language: str, split: str) -> list[tuple[str, str]]:
    return list(zip(*map(read_lines, files(language, split)), strict=True))


def exact(folder: Path, split: str) -> None:
    """Every source of the training set, with that set as the memory."""
    for language in LANGUAGES:
        approved = defaultdict(set)
        for source, target in pairs(language, "train"):
            approved[source].add(target)
        outputs = zhuyi.load(folder / f"en-{language}").translate(list(approved), memory=files(language, "train"))
        count = sum(output in targets for output, targets in zip(outputs, approved.values(), strict=True))
        row(f"en-{language}: sources that get an approved translation", f"{count:,} of {len(approved):,}")


def guidance(folder: Path, split: str) -> None:
    """Unseen strings, with the training set as the memory."""
    row("Model", "chrF without", "With", "BLEU without", "With", "From the memory", "With a near match")
    for language in LANGUAGES:
        model = zhuyi.load(folder / f"en-{language}")
        sources, references = map(read_lines, files(language, split))
        records = model.translate(sources, memory=files(language, "train"), details=True)
        systems = [model.translate(sources), [record["text"] for record in records]]
        bleu = sacrebleu.BLEU(trg_lang=language)
        scores = [metric.corpus_score(it, [references]).score for metric in (sacrebleu.CHRF(), bleu) for it in systems]
        from_memory = sum(record["origin"] == "memory" for record in records)
        near = sum(record["match"] is not None for record in records)
        row(f"en-{language}", *(f"{score:.1f}" for score in scores), from_memory, near)


def scale(folder: Path, split: str) -> None:
    """A catalogue that is not in the memory. The memory is filled up with pairs that are two real ones joined."""
    generator = random.Random(0)
    real = list(dict(pairs("zh", "train")).items())
    generator.shuffle(real)
    messages, real = real[:CATALOGUE_MESSAGES], real[CATALOGUE_MESSAGES:]
    row("Pairs in the memory", "Seconds", "Peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        quoted = (source.replace("\\", "\\\\").replace('"', '\\"') for source, _ in messages)
        header = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'
        catalogue = write_lines(Path(scratch, "a.pot"), [header, *(f'msgid "{it}"\nmsgstr ""\n' for it in quoted)])
        for size in (0, 100_000, 1_000_000):
            memory = real[:size]
            while len(memory) < size:
                first, second = generator.sample(real, 2)
                memory.append((f"{first[0]} {second[0]}", first[1] + second[1]))
            options = []
            for suffix, side in zip(("en", "zh"), zip(*memory, strict=True), strict=False):
                options += ["--memory", write_lines(Path(scratch, f"memory.{suffix}"), list(side))]
            result = run("translate", folder / "en-zh", "-i", catalogue, "-o", Path(scratch, f"{size}.po"), *options)
            row(f"{size:,}", f"{result.seconds:.0f}", f"{result.megabytes:.0f}")


def main() -> None:
    parts = {part.__name__: part for part in (exact, guidance, scale)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", zhuyi.InputWarning)
    for name in arguments.parts:
        parts[name](arguments.folder, arguments.split)


if __name__ == "__main__":
    main()
