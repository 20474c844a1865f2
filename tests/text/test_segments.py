"""Layout, sentences, masking and repair, with no model: each segment's translation is given by the test."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zhuyi.text.assembly import assemble
from zhuyi.text.checks import Fault, find_faults, has_placeholders
from zhuyi.text.lexicon import Lexicon
from zhuyi.text.masking import CAPITALS, SYMBOL, SYMBOLS, Masker, Slot
from zhuyi.text.pairs import mask_pair
from zhuyi.text.projection import Projection
from zhuyi.text.repair import repair_text
from zhuyi.text.segments import Message
from zhuyi.text.sentences import cut_to_fit
from zhuyi.text.spacing import repair_spaces
from zhuyi.text.words import running_words

WORDS = "a the dog runs file files from updated paths open save size click to in has of and is ein Mann fährt Fahrrad"
WORDS = [*WORDS.split(), "Ein", "Updated", "Open", "Click", "Save", "The", "SVG", "histogram", "Create"]
LEXICON = Lexicon(lambda word: [WORDS.index(word)] if word in WORDS else [99] * len(word), None)
NAMES = {f"<{slot.name[:2]}{index}>": symbol for slot in Slot for index, symbol in enumerate(slot.value)}
NAMES["<CAPS>"] = CAPITALS


def symbols(text):
    return re.sub(r"<[A-Z]+\d?>", lambda name: NAMES[name[0]], text)


def segments(text, language="de", split=True):
    return [segment.text for segment in Message(text, (language, "en"), LEXICON, split).segments]


def masked(text, languages=("en", "de")):
    [segment] = Message(text, languages, LEXICON, split=False).segments
    masker = Masker(LEXICON, languages, is_trained=True)
    return masker.mask(segment, masker.groups(segment))


def translated(text, *outputs, languages=("en", "de")):
    """Assemble the text from these masked translations of its segments."""
    message, masker, translations = Message(text, languages, LEXICON), Masker(LEXICON, languages, is_trained=True), []
    for segment, output in zip(message.segments, outputs, strict=True):
        each = masker.mask(segment, masker.groups(segment))
        translations.append(each.restore(repair_spaces(each, symbols(output)), languages[1]))
    return assemble(message, translations).text


@pytest.mark.parametrize(
    "frame",
    [
        "    {}", "{} ", "17\t{}", "- {}", "• {}", "* {}", "2) {}", "a) {}", "(iv) {}", "1. {}", "4.2 {}", "## {} ##",
        "> - [x] {}", "„{}“", "({})", "<b>{}</b>", "**{}**", '<li><a href="x">"{}"</a></li>', "[{}](http://a.org)",
        "🙂 {} 🙂", "{}[1]", "\n\n{}\r\n", "| {} |", "<b>1. {}</b>", "一、{}", "{}{{name}}", "\x1b[1m{}\x1b[0m",
    ],
)  # fmt: skip
def test_layout_comes_off_and_goes_back_on(frame):
    assert segments(frame.format("Ein Hund läuft.")) == ["Ein Hund läuft."]
    assert translated(frame.format("The dog runs."), "Er läuft.") == frame.format("Er läuft.")


@pytest.mark.parametrize("text", ["3. Mai ist frei", "4.2 million ran", "z. B. ein Hund", '"a" oder "b"', "-5 Grad"])
def test_text_that_looks_like_layout_stays(text):
    assert segments(text) == [text]


@pytest.mark.parametrize(
    "gap",
    [" ", "  ", "[1] ", " [1] ", "¹ ", "🙂 ", " 🙂 ", "🙂", "{name} ", "<br>", "</p><p>", "<b></b> ", "\n", "\\n", ""],
)
def test_nothing_after_a_stop_hides_a_boundary(gap):
    assert segments(f"Ein Hund läuft.{gap}Eine Frau liest.") == ["Ein Hund läuft.", "Eine Frau liest."]


@pytest.mark.parametrize(
    "language, text, expected",
    [
        ("de", "Er läuft. ein Mann kocht. 3 Kinder spielen.", ["Er läuft.", "ein Mann kocht.", "3 Kinder spielen."]),
        ("de", "„Er läuft. Sie singt.“ Dr. Meier kommt.", ["Er läuft.", "Sie singt.", "Dr. Meier kommt."]),
        ("de", "<b>Er läuft.</b><i>Sie singt.</i>", ["Er läuft.", "Sie singt."]),
        ("de", "Er trägt die Nummer 12. Sie singt.", ["Er trägt die Nummer 12.", "Sie singt."]),
        ("en", "Saved %s. {name} has left! why?", ["Saved %s.", "{name} has left!", "why?"]),
        ("en", "See https://a.org/b. Then go.", ["See https://a.org/b.", "Then go."]),
        ("zh", "他说：“我喜欢猫。她喜欢狗。”“好。”", ["他说：“我喜欢猫。", "她喜欢狗。", "好。"]),
        ("hi", "कुत्ता दौड़ता है। औरत पढ़ती है।", ["कुत्ता दौड़ता है।", "औरत पढ़ती है।"]),
        ("gn", "Jagua oñani. kuña omoñe'ẽ.", ["Jagua oñani.", "kuña omoñe'ẽ."]),
    ],
)
def test_sentences_are_found(language, text, expected):
    assert segments(text, language) == expected
    assert len(segments(text, language, split=False)) == 1


@pytest.mark.parametrize(
    "language, text",
    [
        ("de", "Er kommt am 3. Mai bzw. im 2. Stock mit ca. 20 Bällen (z. B. rote)."),
        ("en", "Dr. Smith of the U.S. Army has approx. five, e.g. No. 5, etc. in stock."),
        ("en", 'He cried "Stop!" and left... slowly.'),
        ("en", "J. K. Rowling opens a.txt and `a. B` now."),
        ("en", "Ms. Maurice came at 11 a.m. Eastern time."),
        ("hi", "डॉ. शर्मा आए।"),
        ("pl", "Ma zwierzęta, np. psy i tzw. koty."),
        ("ja", "「行こう。」と彼は言った。"),
    ],
)
def test_an_abbreviation_makes_no_boundary(language, text):
    assert segments(text, language) == [text]


def test_the_space_between_sentences_follows_the_target_language():
    assert translated("猫。<b>狗。</b>", "Cat.", "Dog.", languages=("zh", "en")) == "Cat. <b>Dog.</b>"
    assert translated("A dog.[1] A file. ", "狗。", "文件。", languages=("en", "zh")) == "狗。[1]文件。 "


PARTS = ["dog", "Open", " ", " ", ". ", "。", "\n", "\t", "- ", '"', "(", ")", "<b>", "</b>", "<br>", "**", "%s", "{a}"]
PARTS += ["12", "🙂", "{n, plural, one {# dog} other {", "}}", "https://a.org/b", SYMBOLS[0]]


@given(st.lists(st.sampled_from(PARTS) | st.text(max_size=2), max_size=30).map("".join), st.booleans())
def test_a_translator_that_returns_its_input_changes_nothing(text, split):
    message = Message(text, (None, None), LEXICON, split, fits=lambda segment: len(segment.text) < 25)
    assembled = assemble(message, [[segment.span] for segment in message.segments]).text
    if message.text == text:  # An access key may move.
        assert "".join(assembled.split(" ")) == "".join(text.split(" "))


@given(st.lists(st.text(max_size=6) | st.sampled_from([". ", "。", "Dr. ", "! A", '."', ", "])).map("".join))
def test_cutting_loses_nothing_but_space(text):
    parts = cut_to_fit(text, lambda part: len(part) <= 5)
    assert all(len(part) <= 5 for part in parts) and "".join("".join(parts).split()) == "".join(text.split())


@pytest.mark.parametrize(
    "text, expected",
    [
        ("Updated %d paths from %s", "Updated <NU0> paths from <TE0>"),
        ("Open %s/%s in <b>%d%%</b> of 1 file", "Open <TE0> in <NU0> of 1 file"),
        ("Click <b>Save <i>a</i></b> to open", "Click <OP0> Save <OP1> a<CL1><CL0> to open"),
        ("Open Xqz and Vlk in Xqz", "Open Xqz<CO0> and Vlk<CO1> in Xqz<CO0>"),
        ("EIN MANN FÄHRT FAHRRAD", "Ein Mann fährt Fahrrad"),
        ("Ein Mann fährt FAHRRAD in SVG", "Ein Mann fährt Fahrrad<CAPS><CO0> in SVG<CO1>"),
    ],
)
def test_what_a_model_reads(text, expected):
    assert masked(text).text == symbols(expected)


@pytest.mark.parametrize(
    "text, output, expected",
    [
        ("Updated %d paths from %s", "<NU0> Pfade von <TE0>", "%d Pfade von %s"),
        ("Updated %d paths from %s", "Von <TE0> <NU0> Pfade", "Von %2$s %1$d Pfade"),
        ("Open '%.*s' of %d", "<NU0>: '<TE0>' auf", "%3$d: '%2$.*1$s' auf"),
        ("%2$s has %1$d files", "<NU0> hat <TE0>", "%1$d hat %2$s"),
        ("Click <b>Save</b> to open", "Auf<OP0> Speichern <CL0>klicken", "Auf <b>Speichern</b> klicken"),
        ("Open $name and 2,500 files", "<TE0>und <NU0> Dateien", "$name und 2.500 Dateien"),
        ("OPEN THE FILE %s", "Datei <TE0> öffnen", "DATEI %s ÖFFNEN"),
        ("Create _histogram", "Neues Histogramm", "Neues _Histogramm"),
        ("Open %<PRIuMAX> in %s", "<TE0>: <NU0> auf", "%2$s: %1$<PRIuMAX> auf"),
        ("Open seventeen files", "<NU0> Dateien", "17 Dateien"),
        ("The file is €20 or 50%", "<NU1> oder <NU0>", "50% oder €20"),
        ("Sa&ve", "Speichern", "&Speichern"),
        ("Create _histogram...", "创建直方图...", "创建直方图(_H)..."),
        ("File si_ze", "Dateianzahl", "Dateian_zahl"),
    ],
)
def test_a_translation_gets_its_spans_back(text, output, expected):
    assert translated(text, output) == expected


@pytest.mark.parametrize(
    "text",
    ["Open `f(&x)`", "Open https://a.org/x(_Y)", "Open free(&p)", "Open the _id of a file", "Open_file", "AT&T runs"],
)
def test_code_has_no_access_key(text):
    assert Message(text, ("en", "zh"), LEXICON).accelerator is None


def test_a_range_and_a_number_alone_change_their_scale():
    assert translated("Open 5-10 million files", "<NU0> 个文件", languages=("en", "zh")) == "500万-1000万个文件"
    assert translated("5 million", languages=("en", "zh")) == "500万"


def test_positions_count_through_all_sentences():
    assert translated("Open %s. Save %d of %s.", "<TE0> auf.", "<TE0>: <NU0>.") == "%1$s auf. %3$s: %2$d."


def test_the_branches_of_a_choice_are_translated():
    text = "Open {n, plural, =0 {a file} other {# files of {g, select, other {the dog}}}} now"
    outputs = ("<TE0> öffnen", "eine Datei", "<NU0> Dateien von <TE0>", "dem Hund")
    expected = "{n, plural, =0 {eine Datei} other {# Dateien von {g, select, other {dem Hund}}}} öffnen"
    assert translated(text, *outputs) == expected


@pytest.mark.parametrize(
    "text, output",
    [
        ("Open %s in %s", "<TE0> öffnen"),
        ("Open %s", "<TE0> <TE0> öffnen"),
        ("Open {} in {}", "<TE1> in <TE0>"),
        ("Open %r in %s", "<TE1> in <TE0>"),
        ("Open <b>a</b> file", "Eine <OP0> <CL0> Datei"),
        ("Open <b>a</b> <i>file</i>", "<OP0>Eine <OP1>gute<CL0> Datei<CL1>"),
        ("Open <b>file %s</b>", "<OP0>Datei<CL0> <TE0>"),
    ],
)
def test_a_misplaced_placeholder_is_noticed(text, output):
    source = masked(text)
    assert has_placeholders(source, source.text) and not has_placeholders(source, symbols(output))


@pytest.mark.parametrize(
    "text, output, fault, expected",
    [
        ("Open 1 file", "打开 11 个文件", Fault.NUMBER, "打开 1 个文件"),
        ('Open "%s"', '打开<TE0> ""', Fault.QUOTES, '打开"<TE0>"'),
        ("Open %s", "打开 <TE0> %d%", Fault.SYNTAX, "打开 <TE0>"),
        ("Open the file in Excalidraw", "在 Excalidaw 中打开", Fault.MISSPELT_NAME, "在 Excalidraw 中打开"),
        ("Open", "打开打开", Fault.DOUBLED_WORD, "打开"),
    ],
)
def test_a_fault_is_found_and_mended(text, output, fault, expected):
    source, languages = masked(text, ("en", "zh")), ("en", "zh")
    assert find_faults(source, symbols(output), languages, source.placeholders) == {fault}
    assert repair_text(source, symbols(output), languages) == symbols(expected)
    assert not find_faults(source, symbols(expected), languages, source.placeholders)


def test_tags_and_placeholders_follow_the_alignment():
    source, output = masked("Open <b>the file</b> in %s size"), "die Datei in Größe öffnen"
    columns = [span.of(source.text) for span in running_words(source.text)]
    weights = np.eye(len(columns))[[columns.index(word) for word in ("the", "file", "in", "size", "Open")]]
    projection = Projection(source, output, weights, spaced=True)
    projection.place()
    assert str(projection) == symbols("<OP0>die Datei<CL0> in <TE0> Größe öffnen") and projection.is_guess


@pytest.mark.parametrize(
    "pair, expected",
    [
        (
            ("Updated %d paths from %s", "从 %2$s 更新 %1$d 个"),
            ("Updated <NU0> paths from <TE0>", "从 <TE0> 更新 <NU0> 个"),
        ),
        (("Open 3 million files", "打开300万个"), ("Open <NU0> files", "打开<NU0>个")),
        (("Open 20 <b>files</b>", "打开二十个<b>文件</b>"), ("Open 20 <OP0> files<CL0>", "打开二十个<OP0>文件<CL0>")),
        (("_Open Xqz", "打开 Xqz(_O)"), ("Open Xqz<CO0>", "打开 <CO0>")),
    ],
)
def test_training_masks_what_both_sides_have(pair, expected):
    found = mask_pair(Masker(LEXICON, ("en", "zh"), is_trained=True), *pair)
    assert (found.source.text, found.target) == tuple(map(symbols, expected))


def test_a_symbol_in_the_text_is_not_taken_for_a_placeholder():
    text = f"Open {SYMBOLS[1]} in %s"
    assert len(SYMBOL.findall(masked(text).text)) == 2
    assert translated(text, "<TE1>: <TE0> auf") == f"%s: {SYMBOLS[1]} auf"
