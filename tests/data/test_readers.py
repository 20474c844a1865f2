"""Files as people have them: each must give the same pairs, or an error that says what to do."""

import bz2
import contextlib
import csv
import gzip
import io
import json
import lzma
import sys
import warnings
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import need, write
from zhuyi import InputError, InputWarning
from zhuyi.config.options import FileOptions
from zhuyi.data.corpus import find_languages, read_corpora
from zhuyi.data.lines import read_lines, stream_lines

PAIRS = [
    ("Ein Hund läuft über die Wiese.", "A dog runs across the meadow."),
    ('"Nein", sagte sie; dann ging sie.', '"No," she said; then she left.'),
    ("007", "1.10"),
    ("NA", "null"),
    ('Ein 5" großes <b>Stück</b> & mehr', 'A 5" <b>piece</b> & more'),
    ("Die Straße ist schön, aber öde.", "The street is pretty, but dull."),
]
HEADED = [("de", "en"), *PAIRS]


def read(*files, languages=(None, None), notices=None, **options):
    notify = (notices if notices is not None else []).append
    return read_corpora(list(files), FileOptions.parse(options), notify, languages)


def pairs_in(*files, **options):
    return [pair for corpus in read(*files, **options) for pair in zip(corpus.sources, corpus.targets, strict=True)]


def library(name):
    with contextlib.suppress(ImportError):
        __import__(name)
    need(name in sys.modules, f"{name} is not installed")
    return sys.modules[name]


def as_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_jsonl(pairs, nest=lambda record: record):
    return "".join(json.dumps(nest({"de": de, "en": en}), ensure_ascii=False) + "\n" for de, en in pairs)


def as_tmx(pairs, head=""):
    unit = '<tu><tuv xml:lang="en-GB"><seg>{1}</seg></tuv><tuv xml:lang="DE-de"><seg>{0}</seg></tuv></tu>\n'
    units = "".join(unit.format(*map(escape, pair)) for pair in pairs)
    return f'<?xml version="1.0"?>{head}\n<tmx version="1.4"><header srclang="de-DE"/><body>\n{units}</body></tmx>\n'


def as_xliff(units, languages='source-language="de" target-language="en-GB"'):
    body = "".join(f'<trans-unit id="{number}">{unit}</trans-unit>\n' for number, unit in enumerate(units))
    return f'<xliff version="1.2"><file {languages}><body>\n{body}</body></file></xliff>\n'


def workbook(**sheets):
    book = library("openpyxl").Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


FORMATS = {
    "lines": {f"a.{code}": as_tsv([text] for text in side) for code, *side in zip(*HEADED, strict=True)},
    "tsv": {"a.tsv": as_tsv(HEADED)},
    "tabs in a .txt": {"a.txt": as_tsv(PAIRS)},
    "csv": {"a.csv": as_csv(HEADED, lineterminator="\n")},
    "jsonl": {"a.jsonl": as_jsonl(PAIRS)},
    "nested jsonl": {"a.jsonl": as_jsonl(PAIRS, lambda record: {"id": 3, "translation": record})},
    "json": {"a.json": json.dumps([{"source": de, "target": en} for de, en in PAIRS], indent=1) + "\n"},
    "tmx": {"a.tmx": as_tmx(PAIRS)},
    "xliff": {"a.xlf": as_xliff(f"<source>{escape(de)}</source><target>{escape(en)}</target>" for de, en in PAIRS)},
}
SAVED_AS = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "no last line end": lambda text: text[:-1].encode(),
    "gz": lambda text: gzip.compress(text.encode()),
    "bz2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}


@pytest.mark.parametrize("saving", SAVED_AS)
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_and_encoding_gives_the_same_pairs(kind, saving):
    ending = f".{saving}" if saving in ("gz", "bz2", "xz") else ""
    assert pairs_in(*(write(name + ending, SAVED_AS[saving](text)) for name, text in FORMATS[kind].items())) == PAIRS


LAYOUTS = {
    "no header": PAIRS,
    "title": [("My sentences",), (), *HEADED],
    "title, no header": [("My sentences", ""), ("", ""), *PAIRS],
    "title in a full row": [("Export of 1 May", ""), ("", ""), *HEADED],
    "empty rows": [(), HEADED[0], ("", ""), *PAIRS[:2], (), *PAIRS[2:], ("", ""), ()],
    "other case": [("SOURCE", " Target "), *PAIRS],
    "names of languages": [("德语", "English text"), *PAIRS],
    "Chinese names": [("英文译文", "德文（原文）"), *(pair[::-1] for pair in PAIRS)],
    "a column for the origin": [("text", "translation", "source"), *((*pair, "web") for pair in PAIRS)],
    "keys": [("ID", "German", "Translation"), *((f"menu.{'abcdef'[n]}", *pair) for n, pair in enumerate(PAIRS))],
    "notes above": [("Project:", "Dogs"), (), *HEADED],
    "target first": [("target", "source"), *(pair[::-1] for pair in PAIRS)],
    "extra columns": [
        ("ID", "de", "Note", "en"),
        *((str(n), de, f"seen by {de[0]}", en) for n, (de, en) in enumerate(PAIRS)),
    ],
    "numbered, no header": [(str(n), *pair) for n, pair in enumerate(PAIRS)],
    "pandas's own names": [("", "0", "1"), *((str(n), *pair) for n, pair in enumerate(PAIRS))],
    "numbered names": [("Column1", "Column2"), *PAIRS],
    "R's row names": [HEADED[0], *((str(n), *pair) for n, pair in enumerate(PAIRS, 1))],
    "a separator at each end": [(*row, "") for row in HEADED],
}


@pytest.mark.parametrize("kind", ["tsv", ",", ";", "xlsx"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_a_table_gives_the_same_pairs(layout, kind):
    rows, notices = LAYOUTS[layout], []
    if kind == "xlsx":
        file = workbook(Sheet=rows)
    else:
        file = write("a.tsv", as_tsv(rows)) if kind == "tsv" else write("a.csv", as_csv(rows, delimiter=kind))
    assert pairs_in(file, notices=notices) == PAIRS
    assert "columns" in notices[-1]


def test_ambiguous_columns_are_listed_and_can_be_chosen():
    file = write("a.tsv", as_tsv([("fr", "de", "en"), *((f"le {en}", de, en) for de, en in PAIRS)]))
    with pytest.raises(InputError, match=r"1 fr .*2 de .*3 en .*--columns"):
        read(file)
    with pytest.raises(InputError, match="no column 'es'"):
        read(file, columns="de,es")
    for choice in ({"columns": "DE,en"}, {"columns": "2,3"}, {"languages": ("de", "en")}):
        assert pairs_in(file, **choice) == PAIRS


@pytest.mark.parametrize(
    "words",
    ["Haus house Quelle source Hund dog", "I ich you du it es", "输入 input 输出 output", "文件 File 备注 Notes"],
)
def test_a_glossary_has_no_header(words):
    pairs = list(zip(words.split()[::2], words.split()[1::2], strict=True))
    assert pairs_in(write("a.tsv", as_tsv(pairs))) == pairs


def test_a_first_row_with_an_empty_side_is_not_taken_for_a_title():
    assert pairs_in(write("a.tsv", as_tsv([("allein", ""), *PAIRS]))) == [("allein", ""), *PAIRS]


def test_an_empty_column_is_not_replaced_by_row_numbers():
    with pytest.raises(InputError, match="Which columns"):
        read(write("a.tsv", as_tsv([("id", "de", "en"), *((str(n), de, "") for n, (de, _) in enumerate(PAIRS))])))


def test_two_tables_named_txt_are_not_read_as_parallel_files():
    assert pairs_in(write("a.txt", as_tsv(PAIRS[:3])), write("b.txt", as_tsv(PAIRS[3:]))) == PAIRS


def test_a_spreadsheet_row_with_an_extra_note_is_kept():
    assert not read(workbook(Sheet=[*HEADED, ("Ja", "Yes", "check this")]))[0].problems


def test_a_repeated_header_in_concatenated_files_is_dropped():
    assert read(write("a.tsv", as_tsv(HEADED * 2)))[0].problems == {6: "the header again"}


def test_json_is_read_by_columns_as_a_dictionary_or_with_several_lists():
    sides, many = dict(zip(HEADED[0], zip(*PAIRS, strict=True), strict=True)), [(f"a {n}", f"b {n}") for n in range(9)]
    assert pairs_in(write("a.json", json.dumps(sides))) == PAIRS
    assert pairs_in(write("a.json", json.dumps({code: dict(enumerate(side)) for code, side in sides.items()}))) == PAIRS
    assert pairs_in(write("a.json", json.dumps(dict(many)))) == many
    assert pairs_in(write("a.json", json.dumps({de: {"de": de, "en": en} for de, en in many}))) == many
    with pytest.warns(InputWarning, match="'rows', and not 'columns'"):
        assert pairs_in(write("a.json", json.dumps({"columns": [{"name": "de"}], "rows": PAIRS}))) == PAIRS


def test_undecodable_bytes_in_tmx_and_missing_values_in_json_are_not_text():
    assert list(read(write("a.tmx", as_tmx(PAIRS).encode().replace(b"007", b"0\xff7")))[0].problems) == [2]
    assert pairs_in(write("a.jsonl", as_jsonl([*PAIRS, ("a", float("nan"))])))[-1] == ("a", "")


def test_rows_keep_their_line_numbers():
    [corpus] = read(write("a.csv", 'Title\n\nde,en\n"eins\nzwei",one two\n\ndrei,three\n'))
    assert (list(corpus.lines), corpus.sources) == ([4, 7], ["eins\nzwei", "drei"])


def test_a_quotation_mark_in_tsv_never_merges_rows():
    rows = [('"Halt', '"Stop'), ("eins", "one"), ('jetzt"', 'now"'), ('"Ja."', '"Yes."')]
    assert pairs_in(write("a.tsv", as_tsv(rows))) == rows


def test_tsv_quoted_by_a_spreadsheet_is_unquoted():
    assert pairs_in(write("a.tsv", as_csv(HEADED, delimiter="\t"))) == PAIRS


def test_an_open_quote_in_csv_is_an_error_with_its_line():
    with pytest.raises(InputError, match=r"a\.csv, line 3 is not valid CSV"):
        read(write("a.csv", 'de,en\neins,one\n"zwei,two\ndrei,three\n'))


@pytest.mark.parametrize(
    "name, text", [("a.tsv", as_tsv(PAIRS) + "a\tb\tc\n"), ("a.jsonl", as_jsonl(PAIRS) + '{"de": "a\n')]
)
def test_a_broken_row_is_kept_with_its_line_and_drop_reason(name, text):
    [corpus] = read(write(name, text))
    assert list(corpus.problems) == [6] and corpus.place(6) == f"{name}, line 7"


def test_a_key_missing_from_the_first_record_does_not_swap_the_sides():
    assert pairs_in(write("a.jsonl", '{"en": "alone"}\n' + as_jsonl(PAIRS))) == [("", "alone"), *PAIRS]


def test_a_tsv_file_with_another_separator_is_read_as_csv():
    assert pairs_in(write("a.tsv", as_csv(HEADED, delimiter=";"))) == PAIRS


def test_cells_are_text_as_typed():
    assert pairs_in(write("a.jsonl", '{"de": 1.10, "en": 1e3}\n{"de": true, "en": null}')) == [
        ("1.10", "1e3"),
        ("true", ""),
    ]
    assert pairs_in(workbook(Sheet=[("de", "en"), (12, 0.5), ("=1+1", "007")])) == [("12", "0.5"), ("=1+1", "007")]


def test_unread_sheets_are_reported():
    file = workbook(Notes=[("de", "en"), ("a", "b")], Data=HEADED)
    with pytest.warns(InputWarning, match="'Data', and not 'Notes'"):
        assert pairs_in(file) == PAIRS
    assert pairs_in(file, sheet="Notes") == [("a", "b")]


def test_flat_and_nested_parquet_is_read():
    arrow, parquet = library("pyarrow"), library("pyarrow.parquet")
    for nest in (lambda record: record, lambda record: {"id": 1, "translation": record}):
        parquet.write_table(arrow.Table.from_pylist([nest({"de": de, "en": en}) for de, en in PAIRS]), "a.parquet")
        assert pairs_in("a.parquet") == PAIRS


@pytest.mark.parametrize("name, module", [("a.xlsx", "openpyxl"), ("a.parquet", "pyarrow")])
def test_the_error_for_a_missing_extra_gives_the_install_command(name, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"pip install .*{module}"):
        read(write(name, "x"))


@pytest.mark.parametrize("entity", ['"a few words"', 'SYSTEM "secret.txt"'])
def test_xml_entities_are_never_resolved(entity):
    write("secret.txt", "secret")
    with pytest.raises(InputError, match="entity"):
        read(write("a.tmx", as_tmx(PAIRS, f"<!DOCTYPE tmx [<!ENTITY x {entity}>]>").replace("007", "&x;")))
    with zipfile.ZipFile(workbook(Sheet=HEADED)) as plain, zipfile.ZipFile("b.xlsx", "w") as changed:
        for member in plain.namelist():
            head = f"<!DOCTYPE worksheet [<!ENTITY x {entity}>]>".encode() * member.endswith("sheet1.xml")
            changed.writestr(member, head + plain.read(member))
    with pytest.raises(InputError, match=r"b\.xlsx"):
        read("b.xlsx")


def test_a_tmx_may_name_its_dtd():
    assert pairs_in(write("a.tmx", as_tmx(PAIRS, '<!DOCTYPE tmx SYSTEM "tmx14.dtd">'))) == PAIRS


@pytest.mark.parametrize("mark", ["\u2028", "\u2029", "\x85", "\x0c", "\x0b", "\t", "\r"])
def test_only_a_line_feed_ends_a_line(mark):
    files = write("a.de", f"eins{mark}zwei{mark}drei\nvier\n"), write("a.en", "one\nfour\n")
    assert pairs_in(*files) == [(f"eins{mark}zwei{mark}drei", "one"), ("vier", "four")]


OLDER = {
    "gb18030": "我们今天去学校看书。\n他说这个问题很难回答。\n",
    "big5": "我們今天去學校看書。\n他說這個問題很難回答。\n",
    "cp932": "私たちは今日学校へ行きます。\nこの問題はとても難しいです。\n",
    "cp949": "저는 매일 아침 커피를 마십니다.\n도서관은 어디에 있습니까?\n",
    "cp1250": "Včeraj smo šli na večerjo.\nČez teden dni bo začetek počitnic.\n",
    "cp1251": "Привет, как дела?\nСегодня хорошая погода.\n",
    "cp1252": "Où est la bibliothèque ?\nC’est très près d’ici, à côté.\n",
}


@pytest.mark.parametrize("encoding", OLDER)
def test_older_encodings_are_read_with_a_notice_that_shows_a_line(encoding):
    text, notices = OLDER[encoding], []
    [corpus] = read(write("a.src", text, encoding), write("a.tgt", "one\ntwo\n"), notices=notices)
    assert corpus.sources == text.splitlines()
    assert encoding in notices[0] and corpus.sources[0] in notices[0]


def test_an_older_encoding_is_found_after_a_long_start_in_ascii():
    lines = read_lines(write("a", "plain line\n" * 30_000 + OLDER["gb18030"], "gb18030"), FileOptions.parse({}), print)
    assert lines[-2:] == OLDER["gb18030"].splitlines()


@pytest.mark.parametrize("unicode", ["utf-8", "utf-16"])
def test_a_given_encoding_holds_for_the_files_that_are_not_unicode(unicode):
    files, notices = (write("a.src", "plain\nčaj\n", "cp852"), write("a.tgt", "one\nzwölf\n", unicode)), []
    assert pairs_in(*files, encoding="cp852", notices=notices)[1] == ("čaj", "zwölf") and not notices


def test_one_undecodable_line_does_not_affect_the_others():
    [corpus] = read(write("a.de", "schön\nübel\n".encode() + b"b\xf6se\n"), write("a.en", "a\nb\nc\n"))
    assert corpus.sources[:2] == ["schön", "übel"] and list(corpus.problems) == [2]


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "is empty"),
        (b"\n \n", "is empty"),
        (bytes(range(256)) * 4, "binary"),
        (b"%PDF-1.7\n", "a PDF"),
        (gzip.compress(b"eins\nzwei\n" * 99, mtime=0)[:-12], "cut-off archive"),
        (b"eins\nzwei\ndrei\n", r"has 3 lines but a\.en has 2"),
    ],
)
def test_the_error_for_a_bad_file_names_it(content, message):
    with pytest.raises(InputError, match=rf"a\.de .*{message}"):
        read(write("a.de", content), write("a.en", "one\ntwo\n"))


def test_a_missing_file_a_folder_and_an_odd_number_of_files_are_errors():
    write("train.de", "eins\n")
    Path("data").mkdir()
    for files, message in [
        (["trian.de", "train.de"], r"no file trian\.de\. Did you mean train\.de"),
        (["data", "train.de"], "data is a folder"),
        (["train.de"], r"train\.de has no partner.*--valid valid\.de --valid valid\.en"),
    ]:
        with pytest.raises(InputError, match=message):
            read(*files)


@pytest.mark.parametrize(
    "names, expected",
    [
        (("train.de-en.de.gz", "train.de-en.en.gz"), ("de", "en")),
        (("news_zh-CN.txt", "english.txt"), ("zh", "en")),
        (("a.src", "a.tgt"), ("zh", None)),
    ],
)
def test_languages_come_from_names_or_else_the_script(names, expected):
    assert find_languages(read(write(names[0], "你好\n"), write(names[1], "Hello\n")), (None, None)) == expected


cells = st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters="\r\x85\x0c"), max_size=12)
rows = st.lists(st.tuples(*[cells.map(lambda text: f"a{text}z")] * 2), min_size=1, max_size=6)


@given(rows, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_text_round_trips_through_each_format(pairs, encoding):
    texts = {
        "a.tsv": as_tsv([("de", "en"), *pairs]),
        "a.csv": as_csv([("de", "en"), *pairs]),
        "a.jsonl": as_jsonl(pairs),
    }
    for name, text in texts.items():
        assert pairs_in(write(name, text, encoding)) == pairs


@given(st.lists(cells.map(lambda text: f"a{text}z") | st.just(""), max_size=8), st.integers(16, 40))
def test_lines_are_the_same_wherever_a_stream_is_split_into_chunks(lines, size):
    content = "".join(f"{line}\n" for line in ["first", *lines]).encode()
    chunks = [content[start : start + size] for start in range(0, len(content), size)]
    blocks = stream_lines(chunks, "a", FileOptions.parse({}), print)
    assert [line for block in blocks for line in block] == ["first", *lines]


@pytest.mark.parametrize("kind", ["tsv", "csv", "nested jsonl", "json", "tmx", "xliff"])
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), st.binary(max_size=4)), min_size=1, max_size=4))
def test_a_mangled_file_is_read_or_clearly_refused(kind, edits):
    [(name, text)] = FORMATS[kind].items()
    content = text.encode()
    for share, removed, added in edits:
        place = int(share * len(content))
        content = content[:place] + added + content[place + removed :]
    try:
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            [corpus] = read(write(name, content))
    except InputError as error:
        assert name in str(error)
    else:
        assert len(corpus.sources) == len(corpus.targets) == len(corpus.lines) > 0
