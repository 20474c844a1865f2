"""A fine-tuning step in zhuyi beside the same in transformers. The benchmarks use this too."""

import numpy as np
import torch
import transformers

import zhuyi
from zhuyi.export.transformers import as_stored
from zhuyi.pretrained.config import read_pretrained_config
from zhuyi.storage.run_data import RunData
from zhuyi.tasks.registry import task_class

IGNORED = -100


def features(loaded, row):
    """One of a run's rows, as a model of transformers takes it."""
    (ids, second), task, frame = row, loaded.manifest.task, loaded.source.special_tokens
    labels = [IGNORED] * len(ids)
    if loaded.is_language_model:
        for start, end in np.reshape(second, (-1, 2)):
            labels[start:end] = ids[start:end]
        return {"input_ids": ids, "labels": labels}
    if loaded.generations:
        return {"input_ids": frame.around(ids)[0], "labels": loaded.target.special_tokens.around(second)[0]}
    found = {"input_ids": ids}
    if second[0] and loaded.module.config.token_types > 1:
        found["token_type_ids"] = [int(place >= second[0]) for place in range(len(ids))]
    if task == "answer":
        return found | {"start_positions": second[1], "end_positions": second[2]}
    for place, tag in zip(second[1::2], second[2::2], strict=False):
        labels[place] = tag
    return found | {"labels": second[1] if task == "classify" else labels}


def gaps(folder, exported, count=4):
    """On a run's first rows, with dropout off: the relative differences in the loss, and in the worst gradient.

    zhuyi takes them as one padded batch. transformers takes each alone, and its losses are weighed by their counts.
    """
    model = zhuyi.load(folder, device="cpu")
    loaded, out = model._loaded, model.export(exported, overwrite=True)
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(out).architectures[0])
    theirs, rows = kind.from_pretrained(out).eval(), RunData.read(loaded.folder.data).training
    task, batch, seen = loaded.manifest.task, np.arange(min(count, len(rows))), []

    if task == "fill":
        loaded.module.encoder.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        loss = task_class(loaded, task).loss(loaded, rows, batch, 0.0)
    (loss.objective / loss.items).backward()
    gradients = {name: parameter.grad.numpy() for name, parameter in loaded.module.named_parameters()}

    total = 0.0
    for index in batch:
        given = features(loaded, (rows.source[index], rows.target[index]))
        if task == "fill":
            given = _masked(loaded, rows, index, seen[0])
        given = {name: torch.tensor([value]) for name, value in given.items()}
        share = (2 if task == "answer" else int((given["labels"] != IGNORED).sum())) / loss.items
        (part := theirs(**given).loss * share).backward()
        total += float(part.detach())

    description = read_pretrained_config(loaded.family_files)
    ours, wanted = as_stored(description, gradients), dict(theirs.named_parameters(remove_duplicate=False))
    pairs = [(ours[name], it.grad.numpy()) for name, it in wanted.items() if name in ours and it.grad is not None]
    assert len(pairs) >= len(ours) - 1  # There, an encoder-decoder's output bias is no parameter.
    largest = max(np.abs(other).max() for _, other in pairs)
    return abs(float(loss.reported) / loss.items / total - 1), max(np.abs(a - b).max() for a, b in pairs) / largest


def _masked(loaded, rows, index, shown):
    """With the tokens hidden that zhuyi drew. Those that it left as they were are found by drawing again."""
    ids, frame = rows.source[index], loaded.source.special_tokens
    with torch.random.fork_rng():
        torch.manual_seed(0)
        order = torch.rand(3, *shown.shape)[0, index, len(frame.before) : len(ids) - len(frame.after)]
    chosen = (
        [False] * len(frame.before) + ((order < 0.15) | (order == order.min())).tolist() + [False] * len(frame.after)
    )
    labels = [token if is_chosen else IGNORED for token, is_chosen in zip(ids, chosen, strict=True)]
    return {"input_ids": shown[index, : len(ids)].tolist(), "labels": labels}
