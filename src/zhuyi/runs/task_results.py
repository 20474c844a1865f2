"""The end of a comparison for any task but translation: each model is evaluated, and the report is written."""

from collections.abc import Mapping, Sequence
from typing import Any

from zhuyi.config.contenders import Contender
from zhuyi.config.messages import notifier
from zhuyi.config.options import CompareOptions, LoadOptions
from zhuyi.courses import COURSES
from zhuyi.data.example import Example, usable
from zhuyi.runs.preparation import Material
from zhuyi.runs.results import costs, hardware_of
from zhuyi.storage.atomic import write_whole
from zhuyi.storage.folder import Folder
from zhuyi.storage.manifest import to_json
from zhuyi.storage.study import Study
from zhuyi.tasks.catalogue import open_task
from zhuyi.tasks.loading import load
from zhuyi.tasks.task import count_flags, warn_of_overlap
from zhuyi.training.checkpoint import read_records
from zhuyi.views.report import Conditions, render_report


def read_test(options: CompareOptions, material: Material) -> list[Example]:
    course, notify = COURSES[material.task], notifier(options.quiet)
    if not options.test:
        notify(f"No --test is given, so the scores are on the validation {course.noun}s, which choose the models too.")
        return material.prepared.validation
    examples = usable(course.read(options.test, options, notify))
    warn_of_overlap(course, examples, material.prepared.fingerprints)
    return examples


def write_results(
    study: Study,
    contenders: Sequence[Contender],
    errors: Mapping[str, str],
    test: Sequence[Example],
    options: CompareOptions,
    material: Material,
) -> list[dict[str, Any]]:
    """`errors` has the message of each contender whose training failed."""
    results: list[dict[str, Any]] = []
    curves, metric = {}, COURSES[material.task].metric
    search = {"beam": options.beam} if material.task == "summarize" else {}
    for name, training, _ in contenders:
        folder = Folder(training.out)
        results.append({"name": name, "model": str(folder)})
        if name in errors:
            results[-1]["error"] = errors[name]
            continue
        model = load(folder.path, LoadOptions.parse({"device": options.device}))
        scores, records = open_task(model, material.task, search | {"limit": options.limit}).judge(test)
        curves[name] = read_records(folder)
        results[-1] |= scores | costs(model, curves[name]) | {"flags": count_flags(records)}

    examples, hardware = len(material.prepared.fingerprints), hardware_of(results)
    conditions = Conditions(
        (None, None), examples, material.budget, hardware, len(test), bool(options.test), None, metric
    )
    write_whole(study.results, to_json(results))
    write_whole(study.report, render_report(conditions, results, curves, [], [], options.language))
    notifier(options.quiet)(f"The report is in {study.report}.\n")
    return results
