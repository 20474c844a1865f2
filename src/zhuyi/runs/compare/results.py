"""The end of a comparison: each model is scored, and the results and the report are written."""

import os
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zhuyi.config.model_spec import ModelSpec
from zhuyi.config.options import LoadOptions
from zhuyi.config.run_options import CompareOptions
from zhuyi.console import notifier
from zhuyi.data.filtering import fingerprints
from zhuyi.datasets import DATASETS
from zhuyi.errors import warn
from zhuyi.inference.loading import load
from zhuyi.inference.model import LoadedModel
from zhuyi.runs.compare.evaluators import Evaluator, TranslationEvaluator
from zhuyi.runs.tokenize import RunInputs
from zhuyi.storage.atomic import remove, write_whole
from zhuyi.storage.cache import CacheEntry
from zhuyi.storage.comparison import ComparisonFolder
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import FORMAT_VERSION, to_json
from zhuyi.training.checkpoint import read_records
from zhuyi.views.charts import Records
from zhuyi.views.report import Conditions, render_report
from zhuyi.views.results_table import UNTESTED, flagged


def write_results(
    study: ComparisonFolder,
    specs: Sequence[ModelSpec],
    errors: Mapping[str, str],
    evaluator: Evaluator | TranslationEvaluator,
    options: CompareOptions,
    material: RunInputs,
) -> list[dict[str, Any]]:
    """`errors` has the message of each contender whose training failed."""
    notify = notifier(options.quiet)
    notify(f"\n{evaluator.work}")
    results: list[dict[str, Any]] = []
    curves: dict[str, Records] = {}
    is_private = _shows_training_data(evaluator, options, material)
    private_files: dict[str, bytes] = {}
    for name, training, _ in specs:
        folder = ModelFolder(training.out)
        result: dict[str, Any] = {"name": name, "model": str(folder)}
        results.append(result)
        if name in errors:
            result["error"] = errors[name]
            continue
        model, curves[name] = load(folder.path, LoadOptions.parse({"device": options.device})), read_records(folder)
        with tempfile.TemporaryDirectory(prefix="zhuyi-") as scratch:
            written = ModelFolder(Path(scratch)) if is_private else folder
            result |= evaluator.score(name, model, written) | _costs(model, curves[name])
            if is_private:
                remove(folder.outputs)
                private_files[f"{folder.path.name}.txt"] = written.outputs.read_bytes()
        if result["flags"]:
            notify(f"{name}: lines flagged: {flagged(result['flags'])}.")
    for result in results:
        result |= {} if "error" in result else evaluator.against_best(result["name"])

    translates = material.task == "translate"
    if not translates:
        notify(UNTESTED["en"])
    conditions = Conditions(
        material.languages if translates else (None, None),
        len(material.prepared.fingerprints),
        material.budget,
        _hardware_of(results),
        evaluator.count,
        bool(options.test),
        options.beam if translates else None,
        DATASETS[material.task].metric,
    )
    movable = [result | {"model": Path(result["model"]).name} for result in results]
    write_whole(study.results, to_json({"format_version": FORMAT_VERSION, "results": movable}))
    report = render_report(conditions, results, curves, *evaluator.samples(), options.label_lang)
    if is_private:
        entry = CacheEntry.named_by(os.fsencode(study.root.path.resolve()))
        if entry.write(private_files | {study.report.name: report.encode()}):
            notify(
                "Sample outputs would show training data, so the report that has them is "
                f"{entry.path / study.report.name}, which only you can read. The translations are beside it."
            )
        report = render_report(conditions, results, curves, (), (), options.label_lang)
    write_whole(study.report, report)
    notify(f"The report is in {study.report}.\n")
    return results


def _shows_training_data(
    evaluator: Evaluator | TranslationEvaluator, options: CompareOptions, material: RunInputs
) -> bool:
    """Tell whether the report's samples come from the data of training and validation."""
    examples, pictures = evaluator.samples()
    pairs = [*((example.source, example.reference) for example in examples), *(picture.pair for picture in pictures)]
    if not options.test:
        return bool(pairs)
    return bool(np.isin(fingerprints(pairs), material.prepared.fingerprints).any())


def _hardware_of(results: Sequence[Mapping[str, Any]]) -> list[str]:
    hardware = sorted({result["hardware"] for result in results if "hardware" in result})
    if len(hardware) > 1:
        warn(f"These models were trained on {' and '.join(hardware)}, so their times and speeds do not compare.")
    return hardware


def _costs(model: LoadedModel, records: Records) -> dict[str, Any]:
    manifest = model.manifest
    assert manifest is not None
    training, settings = manifest.training, manifest.training_config
    speeds = [record["tokens_per_second"] for record in records if record["split"] == "train"]
    return {
        "parameters": sum(parameter.numel() for parameter in model.module.parameters()),
        "size": settings.model_dump(include={"encoder_layers", "decoder_layers", "width"}),
        **{name: training[name] for name in ("steps", "epochs", "seconds", "hardware")},
        "tokens_per_second": round(statistics.median(speeds or [training["tokens"] / max(0.1, training["seconds"])])),
    }
