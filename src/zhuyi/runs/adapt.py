"""From a base to the model that fine-tuning begins with: its files for the new task, its weights, and a head."""

import itertools
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from zhuyi.config.options import DirectionOptions, TranscribeOptions
from zhuyi.config.presets import PAIR_TASKS
from zhuyi.config.run_options import TrainOptions
from zhuyi.data.conll import entities
from zhuyi.errors import InputError, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.inference.pretrained import Checkpoint
from zhuyi.languages import Languages, english_name
from zhuyi.pretrained.adapt import Purpose, adapt_configs
from zhuyi.runs.base_model import BaseCheckpoint
from zhuyi.runs.data import RunExamples
from zhuyi.storage.checkpoint_files import Files
from zhuyi.storage.folder import BASE_FILES
from zhuyi.storage.manifest import Manifest
from zhuyi.tasks.classify.labels import match_labels
from zhuyi.tasks.media import each_file
from zhuyi.tasks.transcribe.whisper import WhisperTranscriber
from zhuyi.tasks.translate.direction import choose_direction, language_tags, prompted

_PER_LABEL = ("head.output.weight", "head.output_bias")


def weight_scale(model: LoadedModel) -> float:
    """The median root mean square of its layers' matrices."""
    matrices = (it for name, it in model.module.named_parameters() if it.ndim == 2 and "embedding" not in name)
    return max(1e-3, statistics.median(float(matrix.detach().norm()) / matrix.numel() ** 0.5 for matrix in matrices))


def choose_labels(old: LoadedModel, task: str, wanted: Sequence[str]) -> tuple[Sequence[str], dict[int, int]]:
    """The new model's, and for each that the base knows its number there. Its own stay if they cover the data's."""
    known = list(old.labels) if task in old.tasks else []
    if set(wanted) <= set(known):
        return known, {number: number for number in range(len(known))}
    if task == "classify":
        matched = match_labels(wanted, known) if known else {}
    else:
        own, theirs = ({tag: it.label for tag in tags for it in entities([tag])} for tags in (wanted, known))
        types = match_labels(own.values(), sorted({*theirs.values()})) if known else {}
        matched = {"O": "O"} | {tag: tag.removesuffix(it) + types[it] for tag, it in own.items() if it in types}
    return wanted, {n: known.index(matched[label]) for n, label in enumerate(wanted) if matched.get(label) in known}


def choose_prompt(old: LoadedModel, task: str, languages: Languages, options: TrainOptions) -> tuple[str, Languages]:
    """The base's own for this work, or one like it; and the languages, of which its prompts may tell more."""
    if task not in ("translate", "summarize") or old.profile:
        if options.prompt is not None:
            raise InputError("--prompt is for a pretrained base that learns to translate or to summarize.")
        return "", languages
    if options.prompt is not None:
        return options.prompt, languages
    if task == "summarize":
        return old.generations[task].prompt if task in old.generations else "", languages
    if len(language_tags(old)) > 1 and languages[1] and (options.target_lang or not old.generations[""].prompt):
        asked = DirectionOptions.parse({"target_lang": options.target_lang or languages[1]})
        return choose_direction(old, asked)[0].prompt, languages
    if len(fitting := prompted(old, languages)) == 1:
        [(pair, generation)] = fitting.items()
        return generation.prompt, pair
    if not any(it.prompt for it in prompted(old).values()):
        return old.generations[""].prompt * (task in old.tasks), languages
    if languages[0] and languages[1]:
        return f"translate {english_name(languages[0])} to {english_name(languages[1])}: ", languages
    warn(f"The languages are not known, so {old.name} gets none of its prompts. Give --source-lang and --target-lang.")
    return "", languages


def spoken_language(old: LoadedModel, texts: RunExamples) -> Languages:
    """As given or as the script tells, else as Whisper had it before, else as it hears the first recordings."""
    language = texts.languages[0] or old.languages[0]
    if language is None:
        sample = [Path(source) for source in itertools.compress(texts.training.sources, texts.training.kept)][:5]
        heard = Counter(
            it for it, _ in each_file(sample, WhisperTranscriber(old, TranscribeOptions.parse({})).detect) if it
        )
        language = max(heard, key=heard.__getitem__, default="en")
        texts.notify(f"The recordings sound like {english_name(language)}. If they are not, give --source-lang.")
    return language, language


def small_files(
    base: BaseCheckpoint, old: LoadedModel, task: str, labels: Sequence[str], languages: Languages, prompt: str
) -> dict[str, bytes]:
    """The new model's tokenizers and configs, by their names in its folder."""
    if base.checkpoint is None:
        assert base.manifest is not None
        return base.folder.read_tokenizers(base.manifest).files
    end_of_turn = None
    if task == "chat" and old.is_language_model and not old.template:
        names = (
            name for name in old.target.pieces(old.generations[""].ends) if name in getattr(old.target, "specials", ())
        )
        if (end_of_turn := next(names, None)) is None:
            raise InputError(f"{old.name} names no token for the end of a text (eos_token_id), so no reply could end.")
    checkpoint = base.checkpoint
    contents = adapt_configs(
        checkpoint.files, checkpoint.description, Purpose(task, labels, languages, prompt, end_of_turn)
    )
    return {f"{BASE_FILES}/{name}": content for name, content in contents.items()}


def adapt_model(
    base: BaseCheckpoint,
    old: LoadedModel,
    manifest: Manifest,
    files: Mapping[str, bytes],
    rows: Mapping[int, int],
    scratch: Path,
) -> LoadedModel:
    """The base's body in copies, and its head if that is for the same task, with these `rows` for its labels."""
    weights: dict[str, Tensor] = dict(old.module.named_parameters())
    if manifest.task not in old.tasks:
        gone = ("head.",) if manifest.task in PAIR_TASKS else ("head.", "pooling.", "decoder.output")
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith(gone)}
    if base.manifest and base.manifest.settings:
        model = LoadedModel.own(base.folder.read_tokenizers(base.manifest), manifest)
    else:
        for name, content in files.items():
            (scratch / Path(name).name).write_bytes(content)
        model = Checkpoint(Files(scratch, old.name)).tuned(manifest, weights)

    generator, values = torch.Generator().manual_seed(manifest.seed), {}
    for name, parameter in model.module.named_parameters():
        if name.endswith("phrases.weight") and not (name in weights and list(old.labels) == list(model.labels)):
            values[name] = torch.zeros(parameter.shape)
            continue
        if name in weights and not (model.labels and name in _PER_LABEL):
            values[name] = weights.pop(name).detach().clone(memory_format=torch.contiguous_format)
            continue
        values[name] = _fresh(name, parameter.shape, generator)
        if name in weights:
            values[name][list(rows)] = weights[name].detach()[list(rows.values())]
    model.module.assign(values)
    return model


def _fresh(name: str, shape: torch.Size, generator: torch.Generator) -> Tensor:
    assert name.startswith(("head.", "pooling.")), name
    if len(shape) == 1:
        return torch.zeros(shape) if "bias" in name else torch.ones(shape)
    return torch.randn(shape, generator=generator) * shape[1] ** -0.5 / 2
