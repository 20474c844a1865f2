"""`align` on files: a line of links for each pair, scored against gold links and drawn on request."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from zhuyi.config.errors import InputError, counted, warn
from zhuyi.config.messages import Notify, say
from zhuyi.config.options import AlignOptions
from zhuyi.data.corpus import files_among
from zhuyi.data.encodings import printable
from zhuyi.data.lines import read_lines
from zhuyi.data.sources import require_equal_lengths
from zhuyi.models.reader import Reader
from zhuyi.storage.output import write_output
from zhuyi.tasks.alignment import Words
from zhuyi.tasks.catalogue import open_task, share_out
from zhuyi.tasks.direction import languages_asked
from zhuyi.tasks.loaded import Loaded
from zhuyi.tasks.matching import choose_depth, matched_links
from zhuyi.tasks.references import read_pairs
from zhuyi.tasks.translate import Translator
from zhuyi.text.words import characters, is_unspaced, spaced_words
from zhuyi.views.links import Gold, alignment_scores, counts_from_one, parse_gold
from zhuyi.views.trace import PICTURES, check_suffix


def align(model: Loaded, data: Sequence[Any], given: Mapping[str, Any], notify: Notify) -> dict[str, Any]:
    """`links` for each pair, the `layer` (and a translator's `step`) used, and with gold links their scores."""
    model.require_text("align")
    is_encoder = isinstance(model.module, Reader)
    AlignOptions.check_names(given)
    options, passed = share_out(model, None if is_encoder else "translate", given, AlignOptions, data)
    translator = None
    if not is_encoder:
        if "translate" not in model.tasks:
            raise InputError(f"align takes a translator or a multilingual encoder, and {model.name} is neither.")
        translator = cast(Translator, open_task(model, "translate", passed))
        translator.require_alignment()
    elif options.step or options.prompt:
        raise InputError(f"--step and --prompt apply to a translator, and {model.name} is an encoder.")
    languages = translator.languages if translator else languages_asked(options)
    suffix = options.plot and check_suffix(options.plot, PICTURES)
    pairs: list[tuple[Words, Words]] = []
    places: list[str] = []
    for corpus in read_pairs(data, options, languages):
        if translator and any(map(translator.tag, corpus.sources)):
            raise InputError(f"A language tag in {corpus.name} would count as a word. Give --target-lang instead.")
        sides = []
        for name, texts in (("source", corpus.sources), ("target", corpus.targets)):
            split = characters if is_unspaced(texts) else spaced_words
            if split is characters:
                notify(f"The {name} of {corpus.name} has no spaces between words, so links count its characters.")
            sides.append([Words(printable(text), split(text)) for text in texts])
        pairs += zip(*sides, strict=True)
        places += map(corpus.place, range(len(corpus)))
    golds = options.gold and _read_gold(options.gold, pairs, options)
    if options.plot and options.line > len(pairs):
        raise InputError(f"--line {options.line} is past the last of {counted(len(pairs), 'pair')}.")

    if translator:
        changes = options.model_dump(include={"layer", "step"}, exclude_none=True)
        choice = translator.require_alignment().model_copy(update=changes)
        notify(f"Aligning by cross-attention layer {choice.layer}, at the step that {choice.step} each target word.")
        found, used = translator.aligner.links(pairs, choice, options.limit), choice.model_dump()
    else:
        depth = choose_depth(model, options.layer)
        notify(f"Aligning by the vectors after {counted(depth, 'layer')}.")
        found, used = matched_links(model, pairs, depth, options.limit), {"layer": depth}
    if None in found:
        warn(f"{model.too_long(options.limit, places[found.index(None)])} Pairs like it get no links.")
    unfamiliar = (
        p
        for p, pair in zip(places, pairs, strict=True)
        if not model.profile and any("unfamiliar" in model.familiarity.flags(side.text) for side in pair)
    )
    if place := next(unfamiliar, None):
        warn(f"{place} is mostly in characters that the model never saw, so links like its mean little.")
    links = [each or [] for each in found]
    if options.plot and suffix:
        from zhuyi.views.figures import draw_links
        from zhuyi.views.sheet import figure_bytes

        index = options.line - 1
        source, target = pairs[index]
        figure = draw_links(source.strings, target.strings, links[index], golds[index] if golds else None)
        write_output(options.plot, figure_bytes(figure, suffix), files_among(data), options.overwrite)
    return {"links": links, **used} | (alignment_scores(links, golds) if golds else {})


def _read_gold(path: Path, pairs: Sequence[tuple[Words, Words]], options: AlignOptions) -> list[Gold]:
    lines = read_lines(path.expanduser(), options, say)
    require_equal_lengths(path, len(lines), "the text", len(pairs))
    sizes = [(len(source.spans), len(target.spans)) for source, target in pairs]
    one_based = options.one_based or counts_from_one(lines, sizes)
    golds = [
        parse_gold(line, size, one_based, f"{path}, line {number:,}")
        for number, (line, size) in enumerate(zip(lines, sizes, strict=True), 1)
    ]
    if not one_based and len(golds) >= 3 and not any(0 in link for gold in golds for link in gold.possible):
        warn(f"The links of {path} could count from 0 or from 1. They are read from 0, unless --one-based is given.")
    return golds
