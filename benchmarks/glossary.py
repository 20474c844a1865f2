"""How many terms of a glossary are used, and what that does to BLEU.

`iate` has the 414 sentences of Dinu et al. (2019) and their terms. `ntrex`, which is for tuning, has news with terms
drawn from its references. `l10n` has software messages with terms drawn from the training split, and needs a model
trained on that. `size` times a glossary of 50,000 terms.
"""

import argparse
import json
import random
import re
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import sacrebleu
from common import DATA, read_lines, row, split_files, write_lines

import zhuyi
from zhuyi.config.limits import Limits
from zhuyi.data.glossary import read_glossary
from zhuyi.data.word_alignment import TokenAlignment
from zhuyi.text.spans import Span

LANGUAGES = ("en", "de")
MIN_LETTERS = 4
MIN_LINK = 0.4  # The posterior that a link needs in both directions.
MAX_WORDS = 30
Pairs = list[tuple[str, str]]


def read_pairs(corpus: str, split: str) -> Pairs:
    return list(zip(*map(read_lines, split_files(corpus, split, LANGUAGES)), strict=True))


def words(text: str) -> list[str]:
    return re.findall(r"[^\W\d]+", text)


def linked_nouns(pairs: Pairs) -> list[Pairs]:
    """Return each pair's aligned words whose German side is a noun: it has a capital, and does not begin the text."""
    ids = defaultdict(lambda: len(ids))
    split = [(words(source) or ["-"], words(target) or ["-"]) for source, target in pairs]
    alignment = TokenAlignment([[[ids[word.lower()] for word in side] for side in pair] for pair in split])
    lowercase = Counter(word for _, target in split for word in target if word.islower())
    all_links = []
    for index, (source, target) in enumerate(split):
        forward, backward = alignment.of_pair(index)
        positions = zip(*((forward > MIN_LINK) & (backward > MIN_LINK)).nonzero(), strict=True)
        links = [(source[column].lower(), target[line]) for line, column in positions if line > 0]
        all_links.append(
            [
                (english, german)
                for english, german in links
                if german.istitle() and min(len(english), len(german)) >= MIN_LETTERS and not lowercase[german.lower()]
            ]
        )
    return all_links


def draw_glossary(pairs: Pairs, min_count: int, min_share: float) -> Pairs:
    """Return the nouns that a corpus translates consistently: `min_share` of a word's sentences have its target."""
    counts = Counter(link for links in linked_nouns(pairs) for link in links)
    references = defaultdict(list)
    for source, target in pairs:
        for word in set(words(source.lower())):
            references[word].append(target.lower())
    glossary = {}
    for (english, german), count in counts.most_common():
        if count < min_count or english in glossary:
            continue
        agreeing = sum(german.lower() in reference for reference in references[english])
        if agreeing >= min_share * len(references[english]):
            glossary[english] = german
    return list(glossary.items())


def load(name: str, split: str) -> tuple[Pairs, Pairs]:
    """Return the sentence pairs to translate, and the glossary."""
    if name == "iate":
        folder = "terminology/iate414_en_de"
        lines = map(json.loads, read_lines(DATA / folder / "test.terms.jsonl.gz"))
        return read_pairs(folder, "test"), sorted({(term["en"], term["de"]) for line in lines for term in line})
    if name == "l10n":
        training = [pair for pair in read_pairs("l10n_en_de", "train") if len(pair[0].split()) <= MAX_WORDS]
        return read_pairs("l10n_en_de", split), draw_glossary(training, min_count=3, min_share=0.8)
    pairs = read_pairs("ntrex", "test")
    glossary = [(english, german) for english, german in draw_glossary(pairs, 2, 0.6) if english != german.lower()]
    targets = dict(glossary)
    # As in Dinu et al., the reference has the sentence's terms.
    chosen = []
    for source, reference in pairs:
        terms = [targets[word] for word in words(source.lower()) if word in targets]
        if terms and all(term in reference for term in terms) and len(source.split()) <= MAX_WORDS:
            chosen.append((source, reference))
    return random.Random(0).sample(chosen, len(chosen)), glossary


def measure(model: zhuyi.Model, pairs: Pairs, glossary: Path, outputs: Path | None) -> None:
    sources, references = map(list, zip(*pairs, strict=True))
    records = {}
    seconds = {}
    for name, files in (("without", []), ("with", [glossary])):
        started = time.process_time()
        records[name] = model.translate(sources, source_lang="en", target_lang="de", glossary=files, details=True)
        seconds[name] = time.process_time() - started

    all_terms = [record["terms"] for record in records["with"]]
    count = sum(map(len, all_terms))
    print(f"{len(pairs):,} sentences with {count:,} terms")
    row("Glossary", "Terms found as they stand", "BLEU", "chrF", "CPU seconds")
    for name, results in records.items():
        texts = [record["text"] for record in results]
        # Counted apart from zhuyi's own check, which accepts inflected forms.
        found = sum(
            min(times, re.sub("[_&~]", "", text).lower().count(target))
            for text, terms in zip(texts, all_terms, strict=True)
            for target, times in Counter(term["target"].lower() for term in terms).items()
        )
        scores = [metric(texts, [references]).score for metric in (sacrebleu.corpus_bleu, sacrebleu.corpus_chrf)]
        row(name, f"{found / count:.1%}", *(f"{score:.1f}" for score in scores), f"{seconds[name]:.0f}")
    print(f"Reported as used: {sum(term['used'] for terms in all_terms for term in terms) / count:.1%}")
    if outputs:
        lines = zip(pairs, records["without"], records["with"], strict=True)
        write_lines(outputs, ["\t".join([*pair, free["text"], bound["text"]]) for pair, free, bound in lines])


def measure_size(folder: Path) -> None:
    sources = [source for source, _ in read_pairs("l10n_en_de", "train")]
    phrases = {" ".join(words(source)[start : start + 2]) for source in sources for start in (0, 1)} - {""}
    file = write_lines(folder / "terms.tsv", [f"{phrase}\tBegriff" for phrase in sorted(phrases)[:50_000]])
    started = time.process_time()
    glossary = read_glossary([file], LANGUAGES, Limits())
    print(f"Reading {len(read_lines(file)):,} terms: {time.process_time() - started:.1f} s")
    started = time.process_time()
    for source in sources[:10_000]:
        glossary.find(source, Span(0, len(source)), ())
    print(f"Finding them in 10,000 messages: {time.process_time() - started:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", choices=["iate", "ntrex", "l10n", "size"])
    parser.add_argument("model", nargs="?", default="google-t5/t5-small")
    parser.add_argument("--split", choices=["valid", "test"], default="valid")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--lines", type=int, help="Translate only this many.")
    parser.add_argument("--outputs", type=Path, help="A TSV file for source, reference and the two translations.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", zhuyi.InputWarning)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.data == "size":
            measure_size(Path(folder))
            return
        pairs, terms = load(arguments.data, arguments.split)
        print(f"A glossary of {len(terms):,} terms")
        glossary = write_lines(Path(folder, "terms.tsv"), ["en\tde", *map("\t".join, terms)])
        model = zhuyi.load(arguments.model, precision=arguments.precision)
        measure(model, pairs[: arguments.lines], glossary, arguments.outputs)


if __name__ == "__main__":
    main()
