"""On real corpora: no false alarm, and no true one missed."""

import gzip

import pytest

from tests.support import write
from zhuyi.config.options import FileOptions
from zhuyi.data.lines import read_lines
from zhuyi.data.misalignment import find_misalignment

CORPORA = [("multi30k", "de", "en"), ("tatoeba_zh_en", "zh", "en"), ("tatoeba_zh_en", "en", "zh")]


def lines_of(path):
    content = path.read_bytes()
    return (gzip.decompress(content) if path.suffix == ".gz" else content).decode().split("\n")[:-1]


@pytest.mark.slow
@pytest.mark.parametrize("corpus, source, target", CORPORA)
def test_a_clean_corpus_raises_no_warning(cli, train, shared_data, corpus, source, target):
    files = [shared_data / corpus / f"train.{code}.gz" for code in (source, target)]
    valid = [shared_data / corpus / f"valid.{code}" for code in (source, target)]
    outcome = train("--steps", 2, *(f"--valid={file}" for file in valid), files=files)
    assert not outcome.warnings and "Dropped" not in outcome.err and f"{source} → {target}" in outcome.err
    assert not cli("evaluate", "model", *valid, "--beam", 1, "--max-tokens", 2).warnings
    wrong = cli("translate", "model", "-i", valid[1], "--json", "--beam", 1, "--max-tokens", 2).records
    assert sum("unfamiliar" in record["flags"] for record in wrong) > 0.85 * len(wrong)


@pytest.mark.parametrize("corpus, source, target", CORPORA[:2])
@pytest.mark.parametrize("first, last", [(12_000, 27_000), (26_700, 27_000), (5000, 5300)])
def test_a_slip_is_found_near_its_place(shared_data, corpus, source, target, first, last):
    sources, targets = (lines_of(shared_data / corpus / f"train.{code}.gz") for code in (source, target))
    del sources[first], targets[last]
    slip = find_misalignment(sources, targets)
    assert slip.offset == 1 and abs(slip.first - first) < 40


@pytest.mark.parametrize("corpus, source, target", CORPORA[:2])
def test_no_stretch_of_a_clean_corpus_seems_to_slip(shared_data, corpus, source, target):
    sources, targets = (lines_of(shared_data / corpus / f"train.{code}.gz") for code in (source, target))
    for size in (30, 200, 2000):
        assert not any(
            find_misalignment(sources[i : i + size], targets[i : i + size]) for i in range(0, len(sources), size)
        )


@pytest.mark.parametrize(
    "file, encoding",
    [
        ("tatoeba_zh_en/valid.zh", "gb18030"),
        ("tang_poems/quatrains.tsv.gz", "big5"),
        ("tang_poems/quatrains.tsv.gz", "gb18030"),
        ("multi30k/valid.de", "cp1252"),
        ("word_alignment/en-fr.fr", "cp1252"),
    ],
)
def test_older_encodings_of_real_text_are_read_rightly(shared_data, file, encoding):
    lines = [line.encode(encoding, "ignore").decode(encoding) for line in lines_of(shared_data / file)]
    for count in (20, len(lines)):
        assert read_lines(write("a", "\n".join(lines[:count]), encoding), FileOptions.parse({}), print) == lines[:count]
