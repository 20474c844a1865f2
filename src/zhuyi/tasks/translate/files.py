"""Translating a file into another: the checks before, keeping an earlier translation, and writing the result."""

from pathlib import Path

from zhuyi.config.options import TranslateFileOptions, TranslateOptions
from zhuyi.console import Notify
from zhuyi.data.document_pairs import languages_of_documents
from zhuyi.data.documents import choose_format, read_document
from zhuyi.data.encodings import printable
from zhuyi.data.files import size_of
from zhuyi.documents.base import Document
from zhuyi.documents.registry import FORMATS, format_of_suffix
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages, variant_in_path
from zhuyi.storage.output import DOCUMENT, LINES, REVIEW, check_output, check_review_output, output_file
from zhuyi.tasks.registry import create_task
from zhuyi.tasks.translate.documents import (
    TranslatedDocument,
    check_earlier_language,
    check_languages,
    translate_document,
    warn_of_flags,
)
from zhuyi.tasks.translate.task import Translator
from zhuyi.tasks.translate.variants import chinese_scripts
from zhuyi.text.language_tags import Locale, is_same_language, is_same_script, parse_locale, script_of
from zhuyi.views.review import review_data, review_page


def translate_file(
    model: LoadedModel, path: Path, out: Path | None, options: TranslateFileOptions, notify: Notify
) -> TranslatedDocument:
    """Translate the document at `path`, and write it to `out` if that is given."""
    if out:
        options = _in_script_of_name(model, out, options)
    translator = create_task(
        model, "translate", {name: getattr(options, name) for name in TranslateOptions.model_fields}
    )
    assert isinstance(translator, Translator)
    format = choose_format(path, options.format)
    target_language = options.target_lang or translator.languages[1]
    if out and target_language:
        target_language = variant_in_path(target_language, out)
        _check_named_script(out, translator)
    inputs = [path, *options.input_files, *model.files]
    if out:
        out = out.expanduser()
        output_format = _output_format(format, out)
        check_output(out, inputs, options.overwrite, output_format)
    if options.review:
        check_review_output(options.review, out, inputs, options.overwrite)

    document = read_document(path, format, options, notify, target_language)
    check_languages(str(path), document, translator, options.retranslate)
    if out and document.is_catalogue and size_of(out):
        earlier = _read_earlier_translation(out, document, format, options, notify, target_language)
        if earlier:
            check_earlier_language(str(out), earlier, document, translator)
            _check_named_language(path, out, translator.languages)
            document.merge(earlier)

    translated = translate_document(translator, document, options.retranslate)
    warn_of_flags(str(path), translated)
    if out:
        content = translated.render()
        with output_file(out, inputs, options.overwrite, output_format) as file:
            assert file is not None
            file.write(content)
    notify(translated.summary())
    if options.review:
        _write_review(options.review, path, translated, (translator.languages[0], target_language), options.overwrite)
        notify(f"To review the translations, open {options.review} in a browser.")
    return translated


def _in_script_of_name(model: LoadedModel, out: Path, options: TranslateFileOptions) -> TranslateFileOptions:
    """Let a name such as `zh_TW.po` choose the script, if the options leave that open and the model writes both."""
    named = variant_in_path("zh", out)
    is_open = parse_locale(options.target_lang or model.languages[1] or "") == Locale("zh")
    if is_open and script_of(named) and len(chinese_scripts(model)) > 1:
        return options.model_copy(update={"target_lang": named})
    return options


def _check_named_script(out: Path, translator: Translator) -> None:
    """Refuse to write Simplified Chinese into `zh_TW.po`."""
    target = translator.variants[1]
    named = variant_in_path(translator.languages[1] or "", out)
    if target and not is_same_script(named, target):
        raise InputError(f"By its name, {out} is a translation into {named!r}, but the model writes {target!r}.")


def _check_named_language(path: Path, out: Path, languages: Languages) -> None:
    """Refuse to add to `fr.json` in German. Names count only if the input's gives the model's source language."""
    source, target = languages
    named_source, named_target = languages_of_documents([path, out])
    if not (source and target and named_source and named_target) or named_source == named_target:
        return
    if is_same_language(named_source, source) and not is_same_language(named_target, target):
        raise InputError(f"By its name, {out} is a translation into {named_target!r}, but the model writes {target!r}.")


def _write_review(
    page: Path, source: Path, translated: TranslatedDocument, languages: Languages, overwrite: bool
) -> None:
    # With the page's path as its scope, another page of the same translations has its own edits.
    scope = str(page.expanduser().resolve())
    review = review_data(printable(source.name), translated.document, translated.records, languages, scope)
    with output_file(page, (), overwrite, REVIEW) as file:
        assert file is not None
        file.write(review_page(review).encode())


def _output_format(format: str, out: Path) -> str:
    """Return the format to check `out` for. Refuse a name that promises another format."""
    suffixes = FORMATS[format].suffixes
    suffix = out.suffix.lower()
    if suffix in suffixes:
        return DOCUMENT
    named = format_of_suffix(suffix)
    if named and suffixes:
        raise InputError(f"The translation is {format} like its source, but the name {out} is that of {named}.")
    return LINES


def _read_earlier_translation(
    out: Path, document: Document, format: str, options: TranslateFileOptions, notify: Notify, language: str | None
) -> Document | None:
    """Read the catalogue that `out` holds. With `--overwrite`, one that is damaged or unrelated is passed over."""
    advice = "Choose another name, or replace it with --overwrite."
    try:
        earlier = read_document(out, format, options, notify, language)
    except InputError as error:
        if options.overwrite:
            return None
        raise InputError(f"The output is there already, and cannot be added to. {error} {advice}") from None
    keys = {unit.key for unit in document.units}
    if earlier.units and not any(unit.key in keys for unit in earlier.units):
        if options.overwrite:
            return None
        raise InputError(f"{out} is there already, and has none of the input's entries. {advice}")
    return earlier
