"""The architectures that `--arch` names. Each is some settings; `sizing` derives the rest."""

from collections.abc import Mapping
from typing import Any

from zhuyi.config.settings import Architecture
from zhuyi.errors import InputError, unknown_choice

_COMMON: dict[str, Any] = {
    **{"shared_vocabulary": False, "max_length": 256},
    **{"optimizer": "muon", "schedule": "linear", "label_smoothing": 0.1, "clip": 1.0},
}
_VASWANI: dict[str, Any] = _COMMON | {
    **{"encoder_layers": 6, "decoder_layers": 6, "activation": "relu", "gated": False, "norm_first": False},
    **{"bias": True, "positions": "sinusoidal", "shared_vocabulary": True, "token_dropout": 0.0},
    **{"optimizer": "adam", "schedule": "inverse_sqrt", "warmup": 4000, "weight_decay": 0.0, "embedding_decay": 0.0},
}
_RECURRENT: dict[str, Any] = _COMMON | {"encoder": "recurrent", "decoder": "recurrent"}
_GNMT: dict[str, Any] = _RECURRENT | {
    **{"context_from": "bottom", "score": "additive", "bidirectional": "first", "residual": True},
    **{"length_penalty": 0.6, "length_offset": 5.0, "coverage_penalty": 0.2},
}
PRESETS: dict[str, dict[str, Any]] = {
    "transformer": _COMMON,
    "transformer-base": _VASWANI | {"width": 512, "heads": 8, "feed_forward": 2048, "dropout": 0.1},
    "transformer-big": _VASWANI | {"width": 1024, "heads": 16, "feed_forward": 4096, "dropout": 0.3},
    "seq2seq": _RECURRENT | {"context_from": "none"},
    "bahdanau": _RECURRENT | {"context_from": "previous", "score": "additive", "cell": "gru"},
    "luong": _RECURRENT | {"context_from": "present", "score": "bilinear"},
    "gnmt": _GNMT,
    "gnmt-8": _GNMT | {"encoder_layers": 8, "decoder_layers": 8},
}


_ONE_TEXT: dict[str, Any] = _COMMON | {"shared_vocabulary": True, "label_smoothing": 0.0}
_WRITES: dict[str, Any] = _ONE_TEXT | {"encoder": "none", "max_length": 128}
_READS: dict[str, Any] = _ONE_TEXT | {"decoder": "none"}
_CELLS = ("lstm", "gru", "rnn")
_GPT2 = {"positions": "learnt", "activation": "gelu_tanh", "gated": False, "bias": True}
_GPT2 |= {"embedding_scale": False, "output_bias": False}
_LANGUAGE_MODELS: dict[str, dict[str, Any]] = {
    "gpt": _WRITES,
    "gpt2": _WRITES | _GPT2,
    **{cell: _WRITES | {"decoder": "recurrent", "cell": cell} for cell in _CELLS},
    "nnlm": _WRITES | {"decoder": "window"},
}
_ENCODERS: dict[str, dict[str, Any]] = {
    "transformer": _READS,
    **{cell: _READS | {"encoder": "recurrent", "cell": cell} for cell in _CELLS},
}
_LABELS: dict[str, Any] = {"spelling": True}
_LABELLERS = {name: _ENCODERS[name] | _LABELS for name in (*_CELLS, "transformer")}
_OF_MEDIA: dict[str, Any] = {"shared_vocabulary": True}
_LISTENS = _OF_MEDIA | {"front": "sound", "max_length": 750}
_LOOKS = _OF_MEDIA | {"front": "pixels", "encoder": "plain"}
_ATTENDING = ("transformer", "bahdanau", "luong", "gnmt")
TEXT_PAIR_TASKS, MEDIA_TASKS = ("translate", "summarize", "chat"), ("caption", "transcribe")
PAIR_TASKS = (*TEXT_PAIR_TASKS, *MEDIA_TASKS)
"""Those of an encoder-decoder."""
SEARCHING_TASKS = ("translate", "summarize", *MEDIA_TASKS)
"""Those that are judged by what they write."""
BY_TASK: dict[str, dict[str, dict[str, Any]]] = {
    "translate": PRESETS,
    # Both sides are in one language, and a summary has a long source.
    "summarize": {name: it | {"shared_vocabulary": True, "max_length": 512} for name, it in PRESETS.items()},
    "chat": {name: it | {"shared_vocabulary": True} for name, it in PRESETS.items()},
    "generate": _LANGUAGE_MODELS,
    "fill": _ENCODERS,
    "classify": {name: it | {"phrases": True} for name, it in _LABELLERS.items()}
    | {"tree-lstm": _READS | _LABELS | {"encoder": "tree", "max_length": 4096}},
    "tag": _LABELLERS,
    "caption": {name: PRESETS[name] | _LOOKS for name in (*_ATTENDING, "seq2seq")},
    # Rotary positions do not reach cross-attention, which has to know what comes next in a recording.
    "transcribe": {name: PRESETS[name] | _LISTENS for name in (*_ATTENDING, "seq2seq")}
    | {"transformer": _COMMON | _LISTENS | {"positions": "sinusoidal"}},
}
"""The tasks that are trained from scratch. Each one's first architecture is its default."""


def default_arch(task: str) -> str:
    return next(iter(BY_TASK[task]))


def preset(arch: str, task: str = "translate") -> dict[str, Any]:
    presets = BY_TASK[task]
    name, _, changes = arch.partition(":")
    if changes and name in presets:
        raise InputError(
            f"Only compare takes settings in a name. Write: --arch {name} --set {changes.replace(',', ' --set ')}"
        )
    if others := arch not in presets and [other for other in BY_TASK if arch in BY_TASK[other]]:
        raise InputError(f"{arch} is for {', '.join(others)}. For {task}, choose from: {', '.join(presets)}.")
    if arch not in presets:
        raise unknown_choice("architecture", arch, presets)
    return presets[arch]


def idle_settings(arch: str, changes: Mapping[str, Any], task: str = "translate") -> dict[str, str]:
    """Those of the `changes` that would have no effect, and what each needs."""
    idle = Architecture.draft(preset(arch, task) | dict(changes)).idle()
    needs = {"pooling": ("classify",), "phrases": ("classify",), "spelling": ("classify", "tag")}
    needs |= {"lines": ("generate",), "history": ("chat",)}
    idle |= {name: f"the task {' or '.join(tasks)}" for name, tasks in needs.items() if task not in tasks}
    return {name: idle[name] for name in changes if name in idle}


def changed_preset(arch: str, changes: Mapping[str, Any], task: str = "translate") -> dict[str, Any]:
    """The settings that are fixed before sizing. Changes that cannot work are refused here, before any work."""
    usual, idle = preset(arch, task), idle_settings(arch, changes, task)
    sides = {"encoder_layers", "decoder_layers"}
    if sides <= changes.keys() and len(sides & idle.keys()) == 1:  # `layers` has set both.
        changes = {name: value for name, value in changes.items() if name not in sides & idle.keys()}
    for name in sorted(idle.keys() & changes.keys()):
        raise InputError(f"The setting {name} needs {idle[name]}, so it would have no effect on this {arch} model.")
    fixed = usual | dict(changes)
    shape = Architecture.draft(fixed)
    stacks = {tuple(Architecture.draft(it).stacks) for it in BY_TASK[task].values()}
    for place, side in enumerate(("encoder", "decoder")):
        if shape.stacks[place] not in (known := sorted({each[place] for each in stacks})):
            raise InputError(f"For {task}, {side} is {' or '.join(known)}, not {shape.stacks[place]}.")
    for name in {"front", "features"} & changes.keys():
        if changes[name] != usual.get(name):
            raise InputError(f"The setting {name} follows from the task and the base, and cannot be changed.")
    if task not in TEXT_PAIR_TASKS and not fixed["shared_vocabulary"]:
        raise InputError(f"A model for {task} has one vocabulary, so shared_vocabulary cannot be false.")
    if "width" in fixed:
        shape.check_width()
    return fixed
