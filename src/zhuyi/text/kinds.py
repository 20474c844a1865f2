"""The table of all kinds of protected span. To protect a new kind of text, add a row."""

from enum import Enum, auto
from typing import NamedTuple

from zhuyi.text.printf import PRINTF


class Role(Enum):
    """The part that a protected span plays in its sentence."""

    WORD = auto()
    """It stands where a noun would."""
    NUMBER = auto()
    """It stands where a number would."""
    MARK = auto()
    """It is not a part of the sentence, like a footnote mark or an emoji."""
    BREAK = auto()
    """It ends a segment, as a line break does."""
    OPEN = auto()
    """It opens a pair, such as `<b>` and `</b>`, around text that is translated."""
    CLOSE = auto()
    """It closes such a pair."""


class Kind(NamedTuple):
    """A pattern that finds protected spans. Several may have the same name."""

    name: str
    role: Role
    pattern: str
    """For the `regex` module. Its repeats are bounded or possessive, which keeps the search linear."""


# Chinese may touch a name or an address on both sides, so only scripts with spaces count as a part of a name.
_ALNUM = r"[\p{Latin}\p{Greek}\p{Cyrillic}\p{M}\d]"
_NAME = r"[\p{Latin}\p{Greek}\p{Cyrillic}\p{M}\d_]"
_START = rf"(?<!{_NAME})"
_END = rf"(?!{_NAME})"
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
_AFTER_SPACE = rf"""(?<![^\s(\[>*"'“‘«»„，、（：{_UNSPACED}])"""

# Chinese is a part of a URL only where it begins a component. Brackets are a part of it if they are balanced.
_UNSPACED_COMPONENT = r"(?<=[/=#_(])[\p{Han}\p{Katakana}\p{Hangul}ー]++"
_URL_CHARACTER = rf"[[\w!#-&*-/:;=?@~]--[{_UNSPACED}\p{{Hangul}}]]|{_UNSPACED_COMPONENT}|'(?=\w)|\{{\w*\}}"
_URL_REST = rf"(?:{_URL_CHARACTER}|\((?:{_URL_CHARACTER})*+\)|\[[A-Za-z]*+\])+(?<![.,;:!?*])"
_FILE = rf"(?:{_NAME}|[.+@~$-]|(?<=[/\\.*])\*|\*(?=[./\\])|%[\w.]|(?<=[/\\])[{_UNSPACED}]++|\{{\w*\}})"
_NO_PERIOD = r"(?<![^./\\]\.)"  # A path does not take in the period that ends its sentence.
_WINDOWS_FOLDER = rf"{_FILE}++(?: [\p{{Lu}}(][\w()]*+){{0,3}}\\++"

_ATTRIBUTE = r"""\s++[\w:.@#-]++(?:\s*+=\s*+(?:"[^"]{0,2000}+"|'[^']{0,2000}+'|[^\s"'<>]+?(?=/?>|\s)))?"""
_ATTRIBUTES = rf"(?:{_ATTRIBUTE}){{0,50}}+\s*+"
_CODE_ELEMENTS = r"code|kbd|samp|tt|var|pre|script|style|codeph|filepath|xliff:g"
_NOT_TO_TRANSLATE = r"""[\w:-]++(?=[^<>]{0,500}?\stranslate=["']?no\b)"""
_AGREEMENT = r"(?:inflect|agreeWith\w++|morphology): [^()\n]{1,200}+"  # As in Apple's ^[3 item](inflect: true).
_LINK_TARGET = rf"""\((?:{_AGREEMENT}|(?:[^\s()]|\([^\s()]*+\)){{0,2000}}+(?:\s+"[^"\n]{{0,200}}+")?)\)"""
_LINK_TEXT = r"(?:[^\[\]\n]|\[[^\[\]\n]{0,300}+\]){0,500}+"
_LINK_LABEL = r"\[\p{L}[\w .-]{0,50}\]"

_EMOJI = r"(?:[\d#*]\ufe0f?\u20e3|[\p{Extended_Pictographic}--[©®™]]|\p{Regional_Indicator}|[©®™]\ufe0f)"
_EMOJI_PART = r"[\ufe0e\ufe0f\u200d\p{Emoji_Modifier}\U000e0020-\U000e007f]"
_DOTTED_PART = r"(?:\.(?=[a-z_]|[A-Z]{2}|[A-Z]\w*+[.(]\S)|::|->)[A-Za-z\d_]++"
_LONG_PART_AHEAD = r"(?=[\w.:-]{0,40}?[A-Za-z]{3})"
_COMMAND = r"[a-z][a-z\d_-]*+(?: [a-z][a-z\d_-]*+){0,3}+"
_OPTION = rf"--(?:\[no-\])?[A-Za-z][A-Za-z\d_-]*+|-[A-Za-z][A-Za-z\d]?{_END}"

WORD, NUMBER, MARK, BREAK, OPEN, CLOSE = Role

KINDS = (
    # Code in backticks, but not text that is quoted `like this' twice
    Kind("code", WORD, r"(?<![`\p{Latin}])`(?![^`\n]{1,80}?\w'(?!\w)[^`]*`\w)[^`]{1,2000}+`"),
    Kind("code", WORD, r"(?<!`)(?<ticks>``++)(?s:.){1,5000}?(?P=ticks)"),
    Kind("code", MARK, r"(?:```|~~~)[`~]*+[\w+-]*+"),  # A fence whose partner is on another line
    Kind("code", WORD, rf"<(?<tag>{_CODE_ELEMENTS}|{_NOT_TO_TRANSLATE}){_ATTRIBUTES}>(?s:.){{0,2000}}?</(?P=tag)>"),
    # A command in quotation marks, known by its option, and the command of a usage line
    Kind("command", WORD, rf"""(?<=(?<!\w)['"‘“»„]){_COMMAND}(?= --?[a-z])[^'"’”«“\n]{{1,80}}+(?=['"’”«“])"""),
    Kind("command", WORD, rf"(?<=^|: ){_COMMAND}(?= \[[<-])"),
    Kind("comment", MARK, r"<!--(?s:.){0,2000}?-->|<\?[^<>]{1,500}\?>|<!\[CDATA\[|\]\]>|<!DOCTYPE[^<>]{0,200}>"),
    Kind("url", WORD, r"<(?:[a-z]{2,10}://|[\w.+-]{1,64}@)[^\s<>]{1,2000}>"),
    # An element that is empty, or holds only a footnote's number
    Kind("element", MARK, rf"<(?!br\b|p\b)(?<empty>[\w:-]++){_ATTRIBUTES}>\s*+(?:\[\d{{1,3}}\])?</(?P=empty)>"),
    Kind("footnote", MARK, r"(?<=[.!?。])<sup>[\d,–\[\] *-]{1,20}</sup>"),
    # HTML, XML, i18next's <0> and BBCode. Each gets its role when the pairs are matched.
    Kind("tag", WORD, rf"</?(?:\p{{L}}[\w:.-]*+|\d{{1,2}}){_ATTRIBUTES}/?>"),
    Kind("tag", WORD, r"\[/?(?:[bius]|url|color|size|quote)(?:=[^\]\s]{1,500})?\](?!\()"),
    # Markdown's [text](target) and [text][label]
    Kind("link", OPEN, rf"[!^]?\[(?={_LINK_TEXT}\](?:{_LINK_TARGET}|{_LINK_LABEL}))"),
    Kind("link", CLOSE, rf"\](?:{_LINK_TARGET}|{_LINK_LABEL})"),
    Kind("footnote", MARK, r"\[(?:\d{1,3}(?:[,–-] ?\d{1,3}){0,20}|\^[\w-]{1,30})\]|(?<=[.!?。])[⁰¹²³⁴-⁹†‡]+"),
    # Weblate's [X13X], and a wiki's [[link]]
    Kind("placeholder", WORD, r"\[X\d+X\]|\[\[[^\[\]\n]{1,80}\]\]"),
    Kind("entity", WORD, r"&(?:[A-Za-z][A-Za-z\d.]{1,30}|#\d{1,7}|#[xX][\dA-Fa-f]{1,6});"),
    Kind("url", WORD, rf"{_START}(?:[A-Za-z][A-Za-z\d+]{{1,15}}://|www\.|mailto:){_URL_REST}"),
    Kind("mail", WORD, rf"(?<!{_NAME}|[.+-])(?:{_NAME}|[.+-]){{1,64}}+@(?:{_NAME}|-)++(?:\.(?:{_NAME}|-)++)+"),
    Kind("url", WORD, rf"(?<!{_NAME}|[.-])(?:[a-z\d-]++\.){{1,8}}[a-z]{{2,10}}(?::\d+)?/{_URL_REST}"),
    # C:\Program Files\App, \\server\share and %TEMP%\logs
    Kind("path", WORD, rf"{_START}(?:[A-Za-z]:|%\w+%|\\)\\++(?:{_WINDOWS_FOLDER})*+{_FILE}*{_NO_PERIOD}"),
    # /usr/bin, ~/notes and ./run
    Kind("path", WORD, rf"(?<![\w/)\]}}<>%.-])(?:~|\.\.?|\$\w+|[A-Z]:)?/(?=[\p{{L}}._])(?:{_FILE}|/)+{_NO_PERIOD}"),
    Kind("path", WORD, rf"(?<=[{_UNSPACED}>])~?(?:/[A-Za-z\d._-]+){{2,}}/?{_NO_PERIOD}"),
    # src/main.py and docs\index, but not "yes/no"
    Kind("path", WORD, rf"(?<!{_NAME}|[./-])(?:[A-Za-z\d_.-]++/){{1,20}}(?a:[\w-]*+(?:\.[a-z]\w*+)+|[a-z]++_\w++)"),
    Kind("path", WORD, rf"{_START}(?a:\w++(?:\\(?![nrtN]|u[\dA-Fa-f]{{4}})\w++(?:\.\w++)*)+)"),
    # \n as two characters, and the bar between the cells of a table or the forms of a plural
    Kind("escape", BREAK, r"(?:\\[nrtN])++|~%(?![\d.(]|[hlz]*[sdiufgx]\b)|\|++"),
    Kind("escape", WORD, r"\\(?:u[\dA-Fa-f]{4}|x[\dA-Fa-f]{2}|\d++|[A-Za-z]++(?:\{[^{}]{0,80}\})*|[\\*_`#\[\]])"),
    Kind("escape", WORD, r"""\\"|(?<!\p{L})\\'|\\'(?!\p{L})"""),
    # {{name}}, {% tag %} and <%= name %>
    Kind("placeholder", WORD, r"\{\{\{?[^{}\n]{0,200}+\}\}\}?|\{%[^{}\n]{1,200}?%\}|<%[^<>\n]{1,200}?%>"),
    # {name}, {0:.2f}, ${name}, { $name } and {day, date, long}
    Kind("placeholder", WORD, r"[$%#]?\{(?:[^{}\s]|\{\w*\}){0,200}+\}|\{ *[$-]?[\w.]++ *(?:[,:][^{}\n]{1,80})?\}"),
    Kind("placeholder", WORD, r"\{\w++ \w++\}|\$t\([^()]{1,80}\)"),
    # $name, $NAME$, $(ARG1) and $1, but not an amount
    Kind("variable", WORD, r"\$(?a:\([\w.]++\)|[A-Za-z_]\w*+(?:\$(?![A-Za-z]))?|\d(?![.,]?\d|\w| [mb]illion))"),
    # %name% and %PRODUCTNAME
    Kind("variable", WORD, r"(?<!\d)%(?a:[A-Za-z_]\w{2,}+%(?![\w(%])|[A-Z][A-Z_\d]{2,}+)"),
    Kind("percent", NUMBER, r"%%"),
    # But not the sign in "5%ige", or Qt's %1 before a comma
    Kind("printf", WORD, rf"(?!(?<=\d)%(?:[,.'-]|[a-z]{{2}})|%[1-9][,'.]\D|%L\d)(?:{PRINTF})"),
    Kind("placeholder", WORD, r"%L?\d++(?:%(?![\w(%]))?"),
    Kind("lisp", WORD, rf"{_START}~[asdAS]{_END}"),
    Kind("colour", WORD, rf"{_START}#(?:[\dA-Fa-f]{{8}}|[\dA-Fa-f]{{6}}|[\dA-Fa-f]{{3,4}}){_END}"),
    Kind("option", WORD, rf"(?:{_AFTER_SPACE}|(?<=[|,/]))(?:{_OPTION})(?:=[A-Za-z\d_/:+-]++(?:\.\w++)*)?"),
    # @user, #topic, :name and :emoji:
    Kind("identifier", WORD, rf"""(?<![^\s(>"'“‘«»„])(?:[@#]\p{{L}}{_NAME}*+|:[a-z_]{{2,}}+:?)"""),
    # *.txt and .bashrc
    Kind("identifier", WORD, rf"(?<![>{_UNSPACED}]){_AFTER_SPACE}(?:\*(?![\w.]+\*))?(?:\.[a-z][a-z\d_]*+)+{_END}"),
    # notes.txt, os.path.join and std::vector, but not "e.g." or two sentences with no space between them
    Kind("identifier", WORD, rf"(?<![.-]){_START}{_LONG_PART_AHEAD}(?a:[\w-]++)(?:{_DOTTED_PART})++(?:\(\))?{_END}"),
    # snake_case, __init__ and call()
    Kind(
        "identifier", WORD, rf"{_START}(?:_?_?{_ALNUM}++(?:_++{_ALNUM}++)+_*+|__[a-z]++__|{_NAME}++(?=\(\)))(?:\(\))?"
    ),
    # camelCase and AntennaPod
    Kind("identifier", WORD, rf"{_START}(?=[A-Za-z]*?[a-z][A-Z](?!nnen\b)|[A-Z]{{2,}}+[a-z]{{2}})[A-Za-z\d]++{_END}"),
    # MP3, H.264, v1.2, 0x1F and 3fa9c1
    Kind(
        "identifier",
        WORD,
        rf"{_START}(?:[A-Za-z]++\d|[A-Za-z]\.\d|0x|\d++[a-f]++\d++[a-f])[A-Za-z\d]*+(?:\.\d++)*{_END}",
    ),
    Kind("identifier", WORD, rf"{_START}[A-Z](?:\+\+|#)"),
    Kind("emphasis", OPEN, rf"\*++|~~|{_START}_++|_++{_END}"),
    Kind("emoji", MARK, rf"(?:{_EMOJI}{_EMOJI_PART}*+)++"),
    # A terminal's colours, control characters, and private-use characters such as an icon font's
    Kind("control", MARK, r"\x1b\[[\d;]*+m|[\x00-\x08\x0e-\x1b\x1f\x7f\p{Co}]++"),
    Kind("symbol", WORD, r"(?<=\d[ \xa0]?)(?:[%‰％٪]|°[CF]?(?!\p{Latin}))|[[\p{Sc}\p{So}\p{No}\p{Sm}]--[+<=>|~]]"),
    # Its sign and first digit. `numerals.numeral_at` reads the rest.
    Kind("number", NUMBER, r"(?:(?<![^\s(=:\[\"“„«>\p{Lo}])[-−+])?\d"),
)
"""Where two kinds match at the same position, the earlier row wins."""

POSSIBLE_START = (
    r"""[^\p{L}\p{M}\s,;?'’"“”„()，。、；：？！（）](?<![.:](?=\s|$))"""
    r"""|(?<=^|: |['"‘“»„])[a-z]"""
    rf"""|{_START}(?=[\p{{Lu}}\p{{Ll}}])(?!(?:\p{{Lu}}?\p{{Ll}}++|\p{{Lu}}++)(?:[\s,;!?'’"“”)\p{{Lo}}]|[.:]*+(?:\s|$)))."""
)
"""Where a span may begin: at a symbol, a digit, a command or an unusual word. Trying only there is faster."""
