"""The end of a comparison: each model translates the test pairs, and the results and the report are written."""

import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from zhuyi.config.contenders import Contender
from zhuyi.config.errors import counted, warn
from zhuyi.config.messages import notifier
from zhuyi.config.options import CompareOptions, LoadOptions, TranslateOptions
from zhuyi.courses import COURSES
from zhuyi.data.batching import Sequences
from zhuyi.runs.exhibits import Exhibits
from zhuyi.runs.preparation import Material
from zhuyi.runs.scoreboard import Scoreboard
from zhuyi.storage.atomic import write_whole
from zhuyi.storage.folder import Folder
from zhuyi.storage.manifest import to_json
from zhuyi.storage.study import Study
from zhuyi.tasks.loaded import Loaded
from zhuyi.tasks.loading import load
from zhuyi.tasks.references import TestSet, read_test_set
from zhuyi.tasks.task import count_flags
from zhuyi.tasks.translate import Translator
from zhuyi.training.checkpoint import read_records
from zhuyi.views.charts import Records
from zhuyi.views.report import Conditions, render_report
from zhuyi.views.standings import flagged


def read_test(options: CompareOptions, material: Material) -> TestSet:
    prepared, notify = material.prepared, notifier(options.quiet)
    if options.test:
        return read_test_set(options.test, [], options, material.languages, prepared.fingerprints)
    notify("No --test is given, so the scores are on the validation pairs, which choose the models too.")
    sources, targets = ([example.text(side) for example in prepared.validation] for side in ("source", "target"))
    return TestSet(sources, [targets], [True] * len(sources))


def write_results(
    study: Study,
    contenders: Sequence[Contender],
    errors: Mapping[str, str],
    test: TestSet,
    options: CompareOptions,
    material: Material,
) -> list[dict[str, Any]]:
    """`errors` has the message of each contender whose training failed."""
    notify, sources = notifier(options.quiet), test.keep(test.lines)
    notify(f"\nTranslating {counted(len(sources), 'sentence')} with each model.")
    exhibits = Exhibits(sources, test.references[0], material.prepared.tokenizers)
    board = Scoreboard(test.references, material.languages[1], exhibits.pairs.source.lengths)
    results: list[dict[str, Any]] = []
    curves: dict[str, Records] = {}
    search = TranslateOptions.parse({"beam": options.beam, "limit": options.limit})
    for name, training, _ in contenders:
        folder = Folder(training.out)
        results.append({"name": name, "model": str(folder)})
        if name in errors:
            results[-1]["error"] = errors[name]
            continue
        translator = Translator(load(folder.path, LoadOptions.parse({"device": options.device})), search)
        outputs, decoding = _translate(translator, test.lines)
        write_whole(folder.outputs, "".join(f"{text}\n" for text in outputs))
        exhibits.add(name, translator, test.keep(outputs))
        curves[name] = read_records(folder)
        results[-1] |= board.add(name, test.keep(outputs)) | costs(translator.model, curves[name]) | decoding
        if decoding["flags"]:
            notify(f"{name}: lines flagged: {flagged(decoding['flags'])}.")
    for result in results:
        result |= {} if "error" in result else board.against_best(result["name"])

    hardware = hardware_of(results)
    pairs, on_test = len(material.prepared.training), bool(options.test)
    conditions = Conditions(
        material.languages,
        pairs,
        material.budget,
        hardware,
        len(sources),
        on_test,
        options.beam,
        COURSES["translate"].metric,
    )
    shown = list(exhibits.examples.values()), list(exhibits.pictures.values())
    write_whole(study.results, to_json(results))
    write_whole(study.report, render_report(conditions, results, curves, *shown, options.language))
    notify(f"The report is in {study.report}.\n")
    return results


def _translate(translator: Translator, lines: list[str]) -> tuple[list[str], dict[str, Any]]:
    translator.writer.write(Sequences.of([[0]]))  # The first call sets up kernels, which is not to be timed.
    began = time.perf_counter()
    records = translator.whole(lines)
    speed = {"sentences_per_second": round(len(lines) / (time.perf_counter() - began), 1)}
    return [record["text"] for record in records], speed | {"flags": count_flags(records)}


def hardware_of(results: Sequence[Mapping[str, Any]]) -> list[str]:
    hardware = sorted({result["hardware"] for result in results if "hardware" in result})
    if len(hardware) > 1:
        warn(f"These models were trained on {' and '.join(hardware)}, so their times and speeds do not compare.")
    return hardware


def costs(model: Loaded, records: Records) -> dict[str, Any]:
    manifest = model.manifest
    assert manifest is not None
    training, settings = manifest.training, manifest.recipe
    speeds = [record["tokens_per_second"] for record in records if record["split"] == "train"]
    return {
        "parameters": sum(parameter.numel() for parameter in model.module.parameters()),
        "size": settings.model_dump(include={"encoder_layers", "decoder_layers", "width"}),
        **{name: training[name] for name in ("steps", "epochs", "seconds", "hardware")},
        "tokens_per_second": round(statistics.median(speeds or [training["tokens"] / max(0.1, training["seconds"])])),
    }
