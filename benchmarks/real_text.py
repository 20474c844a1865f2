"""Whether translations keep their numbers, placeholders, tags and names, with five-minute models and t5-small.

Training takes 15 minutes, and t5-small about 5. The checks use nothing of zhuyi's own pipeline. `formats` needs msgfmt.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import sacrebleu
from common import DATA, read_lines, row, run, split_files

import zhuyi

CORPORA = {"de-en": "multi30k", "en-zh": "l10n_en_zh", "en-de": "l10n_en_de"}
NUMBER_SENTENCES = [
    "Etwa {} Menschen stehen auf der Straße.",
    "Ein Läufer mit der Nummer {} rennt auf der Straße.",
    "Eine Frau trägt ein Hemd mit der Zahl {}.",
    "Ein Mann verkauft {} Äpfel auf dem Markt.",
    "{} Kinder spielen in einem Park.",
]
C_FORMAT = re.compile(r"%(?:\d+\$)?[-+#0]*[\d*]*(?:\.[\d*]+)?(?:ll|[hlz])?[sdiuxXfgcom]")
LATIN_WORD = re.compile("[A-Za-z]{2,}")
GERMAN_NUMBERS = "null ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf"
ENGLISH_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"


class Bench:
    def __init__(self, folder: Path, split: str) -> None:
        self._folder, self._split = folder, split

    def model(self, name: str) -> zhuyi.Model:
        """Train it, unless the folder has it."""
        if not (self._folder / name).exists():
            training, validation = (self._files(name, split) for split in ("train", "valid"))
            valid = [f"--valid={file}" for file in validation]
            run("train", "translate", *training, *valid, "-o", self._folder / name, "--time", "5m")
        return zhuyi.load(self._folder / name)

    def _files(self, name: str, split: str) -> list[Path]:
        source, target = name.split("-")
        return split_files(CORPORA[name], split, (source, target))

    def _pairs(self, name: str) -> list[list[str]]:
        return [read_lines(file) for file in self._files(name, self._split)]

    def bleu(self) -> None:
        for name, corpus in CORPORA.items():
            scores = self.model(name).evaluate(self._files(name, self._split))
            row(f"{corpus}: BLEU, chrF, intact", *(f"{scores.get(key, 0):.3f}" for key in ("bleu", "chrf", "intact")))

    def numbers(self) -> None:
        generator = random.Random(0)
        values = [generator.randint(21, generator.choice([99, 999, 9999])) for _ in range(150)]
        lines = [NUMBER_SENTENCES[index % len(NUMBER_SENTENCES)].format(value) for index, value in enumerate(values)]
        outputs = self.model("de-en").translate(lines)
        kept = sum(re.findall(r"\d+", output) == [str(value)] for output, value in zip(outputs, values, strict=True))
        row("Numbers from 21 to 9,999 that are kept", f"{kept} of {len(values)}")

    def formats(self) -> None:
        for name in ("en-zh", "en-de"):
            lines = [line for line in self._pairs(name)[0] if C_FORMAT.search(line) and passes_msgfmt(line, line)]
            passed = sum(map(passes_msgfmt, lines, self.model(name).translate(lines)))
            row(f"{name}: format strings that pass msgfmt --check-format", f"{passed} of {len(lines)}")

    def names(self) -> None:
        sources, references = self._pairs("en-zh")
        shared = copied = 0
        for texts in zip(sources, references, self.model("en-zh").translate(sources), strict=True):
            source, reference, output = (set(LATIN_WORD.findall(text)) for text in texts)
            shared += len(source & reference)
            copied += len(source & reference & output)
        row("en-zh: Latin words of both source and reference that are copied", f"{copied / shared:.1%} of {shared}")

    def tags(self) -> None:
        for name in ("en-zh", "en-de"):
            lines = [it for it in read_lines(DATA / "xml_mt" / name.replace("-", "_") / "valid.en.gz") if "</" in it]
            trees = [(tag_tree(a), tag_tree(b)) for a, b in zip(lines, self.model(name).translate(lines), strict=True)]
            whole = sum(source == output for source, output in trees)
            row(
                f"{name}: lines of xml_mt that are well formed, with the source's tags, none emptied",
                f"{whole} of {len(lines)}",
            )

    def capitals(self) -> None:
        for name in CORPORA:
            # A format string in capitals would be another one.
            pairs = [pair for pair in zip(*self._pairs(name), strict=True) if "%" not in pair[0]]
            sources, references = map(list, zip(*pairs, strict=True))
            chrf, model = sacrebleu.CHRF(lowercase=True), self.model(name)
            outputs = (model.translate(lines) for lines in (sources, [line.upper() for line in sources]))
            scores = (chrf.corpus_score(each, [references]).score for each in outputs)
            row(f"{name}: chrF ignoring case, as written and in capitals", *(f"{score:.1f}" for score in scores))

    def pretrained(self) -> None:
        sources, references = (read_lines(DATA / "ntrex" / f"test.{code}.gz") for code in ("en", "de"))
        saved = self._folder / "ntrex.de"
        if not saved.exists():
            run("translate", "google-t5/t5-small", "--target-lang=de", "-i", DATA / "ntrex/test.en.gz", "-o", saved)
        outputs = read_lines(saved)
        changed = sum(map(numbers_differ, sources, outputs))
        row("t5-small on ntrex: lines whose numbers differ", f"{changed} of {len(sources)}")
        row("t5-small on ntrex: BLEU", f"{sacrebleu.corpus_bleu(outputs, [references]).score:.2f}")

    def cost(self) -> None:
        model = self.model("en-zh")
        model.translate("Open <b>the</b> file.")
        for count in (300, 3000):
            for label, unit in (("<br/>", "<br/>"), ("<b>file</b>", "<b>file</b> ")):
                began = time.process_time()
                model.translate(f"Open {unit * count}now.", limit={"line_chars": 10**6})
                row(f"Seconds of CPU for {count:,} times {label}", f"{time.process_time() - began:.2f}")

    def speed(self) -> None:
        model, (lines, _) = self.model("de-en"), self._pairs("de-en")
        seconds = []
        for _ in range(5):
            began = time.perf_counter()
            model.translate(lines)
            seconds.append(time.perf_counter() - began)
        row("de-en: sentences a second, the best of five", f"{len(lines) / min(seconds):.0f}")


def passes_msgfmt(source: str, output: str) -> bool:
    header = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'
    entry = "\n#, c-format\nmsgid {}\nmsgstr {}\n".format(
        *(json.dumps(it, ensure_ascii=False) for it in (source, output))
    )
    done = subprocess.run(
        ["msgfmt", "--check-format", "-o", "-", "-"], input=(header + entry).encode(), capture_output=True
    )
    return done.returncode == 0


def tag_tree(line: str) -> Counter[tuple[str, str, bool]] | None:
    """Each element with its parent, and whether it has any text. None if the line is not well formed."""
    try:
        root = ElementTree.fromstring(f"<line>{line}</line>")
    except ElementTree.ParseError:
        return None
    return Counter((it.tag, child.tag, bool("".join(child.itertext()).strip())) for it in root.iter() for child in it)


def numbers_differ(english: str, german: str) -> bool:
    """Compare runs of digits, without the separators of thousands. Up to twelve, a word may stand for the digits."""

    def digits(text: str, separators: str) -> Counter[int]:
        return Counter(map(int, re.findall(r"\d+", re.sub(rf"(?<=\d)[{separators}](?=\d{{3}}(?!\d))", "", text))))

    def is_spelt(value: int, text: str, words: str) -> bool:
        return value <= 12 and words.split()[value] in text.lower()

    in_source, in_output = digits(english, ","), digits(german, ". \xa0")
    lost = [value for value in in_source - in_output if not is_spelt(value, german, GERMAN_NUMBERS)]
    return bool(lost or [value for value in in_output - in_source if not is_spelt(value, english, ENGLISH_NUMBERS)])


PARTS = ["bleu", "numbers", "formats", "names", "tags", "capitals", "cost", "speed", "pretrained"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="Tune on valid alone.")
    parser.add_argument("--keep", type=Path, help="A folder for the models. Those that it has are not trained again.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", zhuyi.InputWarning)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.keep or Path(scratch), options.split)
        for part in options.parts:
            getattr(bench, part)()
