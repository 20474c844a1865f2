"""markdown-it-py, set up for GFM and the common extensions, and made to give the offsets of inline tokens."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import regex
from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.deflist import deflist_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin

from zhuyi.cancellation import check_cancelled
from zhuyi.text.spans import Span

_MAX_NESTING = 100  # A list takes two levels. What lies deeper is left as it is.
_MAX_EXPRESSION_DEPTH = 10


def _nested_braces(depth: int) -> str:
    inner = f"|{_nested_braces(depth - 1)}" if depth else ""
    return rf"\{{(?:[^{{}}]++{inner})*+\}}"


EXPRESSION = regex.compile(_nested_braces(_MAX_EXPRESSION_DEPTH))
"""Matches JavaScript in braces."""
_JSX_VALUE = rf"""(?:"[^"]*+"|'[^']*+'|{EXPRESSION.pattern})"""
_JSX_ATTRIBUTES = rf"(?:\s++(?:[\w:@.-]++(?:\s*+=\s*+{_JSX_VALUE})?|{EXPRESSION.pattern}))*+\s*+/?>"
_JSX_TAG = regex.compile(rf"</?(?<name>[A-Za-z][\w.-]*+){_JSX_ATTRIBUTES}")
_REST_OF_LINE_IS_BLANK = regex.compile(r"[ \t]*+(?:\n|\Z)")
_TEMPLATE_TAG = r"\{\{(?:[^{}]|\{[^{}]*+\})*+\}\}|\{%[^{}]*%\}|\{/\*[^{}]*\*/\}"
_ATTRIBUTE_LIST = r"\{(?:[\#:/@.]|\ [\#.][\w-])[^{}\n]*+\}"
# Lines that steer a site generator. They end a paragraph, and stay as they are.
_DIRECTIVE = regex.compile(
    rf"""(?:(?:\{{\{{(?=[<%\#])[^{{}}]*+\}}\}}|(?!\{{\{{)(?:{_TEMPLATE_TAG})|{_ATTRIBUTE_LIST})[ \t]*+)++$
    |:::.*+|\[TOC\]$|--8<--.*+|(?<tab>===[!+]*\ ".*+)|\*\[[^\[\]\n]++\]:.*+""",
    regex.VERBOSE | regex.MULTILINE,
)
_CODE_SHORTCODES = "highlight|code|codeblock|mermaid|plantuml|katex|math|chart|rawhtml"
# Code and math between Hugo's, Jekyll's or LaTeX's marks. The search ends at the next of the same name, to stay linear.
_CODE_BLOCK = regex.compile(
    rf"""(?:\{{\{{[<%]\s*+(?<name>{_CODE_SHORTCODES})(?=[\s>%])(?:(?!\{{\{{[<%]\s*+/?(?P=name)\b).)*+\{{\{{[<%]\s*+/
    |\{{%-?\s*+(?<name>{_CODE_SHORTCODES})(?=[\s%])(?:(?!\{{%-?\s*+(?:end)?(?P=name)\b).)*+\{{%-?\s*+end
    |\\begin\{{(?<name>[a-z]++\*?)\}}(?:(?!\\(?:begin|end)\{{(?P=name)\}}|\n[ \t]*+\n).)*+\\end
    |\\\[[ \t]*+\n(?:(?!\\[\[\]]|\n[ \t]*+\n)(?:\\\\|.))*+\\\]
    )[^\n]*+""",
    regex.VERBOSE | regex.DOTALL,
)
_TAB_INDENTATION = 4
_MODULE_CODE = regex.compile(
    r"""(?:import\s+(?:["']|[\w*{}\s,]{1,2000}?\sfrom\s+["'])|export\s+(?:(?:const|let|var)\s+\w+\s*=|default\s|function\s|\{))
    .*+(?:\n.++)*+""",
    regex.VERBOSE,
)
# Inline syntax that is copied whole: a "word" is a part of its sentence, and a "mark" is not.
_VERBATIM = regex.compile(
    rf"""(?<word><[A-Za-z][A-Za-z\d+.-]{{1,31}}:[^\s<>]*+>|<[\w.+-]++@[\w.-]++>  # An autolink
    |\$\$[^$]++\$\$|\$(?!\s)(?:[^$\\`\n]|\\.|`(?=\$)|(?<=\$)`)++(?<!\s)\$(?!\d)  # Math, but not two prices
    |\\\\\((?:(?!\\\\[()]).)++\\\\\)  # Math in \\( and \\)
    |\\\((?=\w\\\)|[^\n()]{{0,200}}?(?:[_^=]|\\[a-z]))(?:(?!\\[()]).)++\\\)  # Math in \( and \), but not escaped prose
    |(?<![\w+])\+\+[\w"-]++(?:\+[\w"-]++)*+\+\+  # Keys
    |(?<![A-Za-z\d:]):[a-z]++(?:-[a-z\d]++)++:  # An icon
    |\[\[[^\[\]\n]++\]\](?![(\[])  # A wiki link
    |\{{[\w:-]++\}}`[^`]++`  # A MyST role
    |(?=\{{\{{)(?:{_TEMPLATE_TAG}))
    |(?<mark>\[\^[^\s\[\]]++\](?!\()|{_TEMPLATE_TAG}|{_ATTRIBUTE_LIST})
    |(?<highlight_start>(?<![A-Za-z\d=])==(?=[^\s=][^=]*+(?<!\s)==))
    |(?<highlight_end>(?<=[^\s=])==(?![A-Za-z\d=]))""",
    regex.VERBOSE,
)
_LINK_ATTRIBUTES = regex.compile(r"\{[ :]*+(?:[#.]|[\w-]++=)[^{}\n]*+\}")

_InlineRule = Callable[[StateInline, bool], bool]


class MarkdownParser:
    """Parses one file. Its blocks come first, since they define the references that inline links use."""

    def __init__(self, is_mdx: bool) -> None:
        self._markdown = _configured(is_mdx)
        self._environment: dict[str, Any] = {}

    def blocks(self, text: str) -> list[Token]:
        """Parse the blocks of a text whose lines end in a newline. Their inline content is left unparsed."""
        tokens: list[Token] = []
        self._markdown.block.parse(text, self._markdown, self._environment, tokens)
        return tokens

    def inline(self, text: str) -> Iterator[tuple[Token, Span]]:
        """Parse inline content, and yield each token with its span. The spans cover the text."""
        start = 0
        for token in self._markdown.inline.parse(text, self._markdown, self._environment, []):
            length = len("[" if token.type == "link_open" else token.content or token.markup)
            end = token.meta.get("end", start + length)
            if end > start:
                yield token, Span(start, end)
            start = end


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Accept any target. Nothing is rendered here, and a link that is refused would be translated as text."""
        return True


@functools.cache
def _configured(is_mdx: bool) -> MarkdownIt:
    markdown = _Markdown("commonmark", {"maxNesting": _MAX_NESTING}).enable(["table", "strikethrough"])
    markdown.use(footnote_plugin).use(admon_plugin).use(deflist_plugin).use(dollarmath_plugin, allow_blank_lines=False)
    markdown.disable(["footnote_inline", "footnote_ref", "math_inline", "autolink"])  # See `_VERBATIM`.
    if is_mdx:
        markdown.disable("code")  # There, indentation means nothing.
    block_rule = functools.partial(_extension_block, is_mdx)
    markdown.block.ruler.before("table", "extension", block_rule, {"alt": ["paragraph", "reference", "blockquote"]})
    markdown.inline.ruler.after("text", "extension", _recording_end(functools.partial(_extension_inline, is_mdx)))
    rules: dict[str, _InlineRule] = {
        "newline": rules_inline.newline,
        "escape": rules_inline.escape,
        "backticks": rules_inline.backtick,
        "link": _with_attributes(rules_inline.link),
        "image": _with_attributes(rules_inline.image),
        "entity": rules_inline.entity,
    }
    for name, rule in rules.items():
        markdown.inline.ruler.at(name, _recording_end(rule))
    return markdown


def _recording_end(rule: _InlineRule) -> _InlineRule:
    """Make a rule note where its last token ends."""

    def recording(state: StateInline, silent: bool) -> bool:
        count = len(state.tokens)
        matched = rule(state, silent)
        if matched and len(state.tokens) > count:
            state.tokens[-1].meta["end"] = state.pos
        return matched

    return recording


def _with_attributes(rule: _InlineRule) -> _InlineRule:
    """Make the rule for links or images take in attributes that follow, as in `[a](b){target=_blank}`."""

    def extended(state: StateInline, silent: bool) -> bool:
        matched = rule(state, silent)
        if matched and (attributes := _LINK_ATTRIBUTES.match(state.src, state.pos, state.posMax)):
            state.pos = attributes.end()
        return matched

    return extended


def _extension_inline(is_mdx: bool, state: StateInline, silent: bool) -> bool:
    """Match verbatim syntax, a JSX tag or an MDX expression."""
    if match := _VERBATIM.match(state.src, state.pos, state.posMax):
        kind = str(match.lastgroup)
    elif match := _JSX_TAG.match(state.src, state.pos, state.posMax):
        kind = "html_inline"
    elif is_mdx and (match := EXPRESSION.match(state.src, state.pos, state.posMax)):
        kind = "word"
    else:
        return False
    if not silent:
        state.push(kind, "", 0)
    state.pos = match.end()
    return True


def _extension_block(is_mdx: bool, state: StateBlock, first_line: int, end_line: int, silent: bool) -> bool:
    """Match a JSX tag on lines of its own, a directive, or MDX's imports and exports."""
    check_cancelled()
    is_code = not is_mdx and state.sCount[first_line] - state.blkIndent >= len("    ")
    if is_code:
        return False
    start = state.bMarks[first_line] + state.tShift[first_line]
    end = state.eMarks[end_line - 1]
    match = _JSX_TAG.match(state.src, start, end)
    kind = "html_block"
    if match:
        is_jsx = is_mdx or match["name"].istitle() or regex.match(r"[A-Z].*[a-z]", match["name"]) or "={" in match[0]
        if not is_jsx or not _REST_OF_LINE_IS_BLANK.match(state.src, match.end()):
            return False
    else:
        kind = "verbatim"
        match = _CODE_BLOCK.match(state.src, start, end) or _DIRECTIVE.match(state.src, start, end)
        if match is None and not silent and state.level == 0:
            match = _MODULE_CODE.match(state.src, start, end)
    if match is None:
        return False
    if not silent:
        state.line = first_line + match[0].count("\n") + 1
        token = state.push(kind, "", 0)
        token.map = [first_line, state.line]
        token.content = state.getLines(first_line, state.line, state.blkIndent, False)
        if match.groupdict().get("tab"):
            _parse_tab_content(state, state.sCount[first_line] + _TAB_INDENTATION, end_line)
    return True


def _parse_tab_content(state: StateBlock, indentation: int, end_line: int) -> None:
    """Parse the indented blocks under a tab of MkDocs, which would otherwise be taken for code."""
    outer_indentation = state.blkIndent
    state.blkIndent = indentation
    state.push("tab_open", "", 1)
    state.md.block.tokenize(state, state.line, end_line)
    state.push("tab_close", "", -1)
    state.blkIndent = outer_indentation
