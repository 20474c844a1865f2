"""Where the learning rate is chosen, if the user sets none: the peak rates, and the length of the warm-up.

`learning_rate` is Adam's peak rate. Two groups of parameters may have a rate of their own: with `optimizer=muon`, the
default from scratch, the weight matrices learn at `muon_rate`; and in fine-tuning a head learns at `head_rate`.

`training/schedule.py` scales the peak at each step. training.md and fine-tuning.md in docs/how-to/ list the rules.
"""

# Training from scratch. These values were tuned on validation data, at the reference width and number of steps.
_MUON_RATE = 0.02
_ADAM_RATE_BESIDE_MUON = 0.016  # For embeddings, norms and biases.
_ADAM_RATE_AT_UNIT_WIDTH = 0.4  # Where Adam trains the matrices too. The rate is this divided by the width.
_REFERENCE_WIDTH = 96
_REFERENCE_STEPS = 1000
_LONG_RUN_EXPONENT = 0.3  # Past the reference, the rates fall with steps^-0.3.
_RECURRENT_FACTOR = 0.4
_CLASSIFIER_FACTOR = 0.25
_MIN_WARMUP_STEPS = 20

# Fine-tuning.
_FINETUNE_FACTOR = 0.8  # It gives about 4e-5 for BERT and 6e-4 for T5, as their authors advise.
_LORA_FACTOR = 8
_MAX_LORA_RATE = 2e-3
_NEW_HEAD_RATE = 5e-4
_FINETUNE_MUON_FACTOR = 10
_MAX_FINETUNE_WARMUP_STEPS = 500


def from_scratch_rates(
    *, optimizer: str, schedule: str, width: int, steps: float, warmup: int, recurrent: bool, predicts_labels: bool
) -> dict[str, float]:
    """Choose `learning_rate` (Adam's) and `muon_rate` for a new model that is trained for `steps` steps."""
    length_factor = min(1.0, (_REFERENCE_STEPS / steps) ** _LONG_RUN_EXPONENT)
    if predicts_labels:
        model_factor = _CLASSIFIER_FACTOR
    elif recurrent:
        model_factor = _RECURRENT_FACTOR
    else:
        model_factor = 1.0

    if optimizer == "muon":
        width_factor = (_REFERENCE_WIDTH / width) ** 0.5
        adam_rate = _two_digits(_ADAM_RATE_BESIDE_MUON * length_factor * model_factor * width_factor)
    elif schedule == "inverse_sqrt":  # The peak of the schedule of Vaswani et al. (2017).
        adam_rate = (width * max(1, warmup)) ** -0.5
    else:
        adam_rate = _two_digits(_ADAM_RATE_AT_UNIT_WIDTH / width * length_factor)
    return {"learning_rate": adam_rate, "muon_rate": _two_digits(_MUON_RATE * length_factor * model_factor)}


def from_scratch_warmup(steps: float) -> int:
    """Choose the warm-up steps for a new model: 2% of the run and 20 at least, but never over a fifth of it."""
    return round(min(steps / 5, max(_MIN_WARMUP_STEPS, steps / 50)))


def finetune_rates(*, weight_scale: float, width: int, lora: bool, keeps_head: bool) -> dict[str, float]:
    """Choose `learning_rate`, `head_rate` and `muon_rate` for a base model whose weights are about `weight_scale`.

    Adam moves each weight by about the learning rate. So the rate grows with the size of the weights, which differs
    tenfold between families, and falls with the number of them that add up to one output.

    `keeps_head` says that the base's own classification head is trained further. A new head is random, so it needs a
    higher rate than the pretrained layers.
    """
    full_rate = _FINETUNE_FACTOR * weight_scale / width
    lora_rate = min(_LORA_FACTOR * full_rate, max(full_rate, _MAX_LORA_RATE))
    head_rate = full_rate if keeps_head else max(full_rate, _NEW_HEAD_RATE)
    return {
        "learning_rate": _two_digits(lora_rate if lora else full_rate),
        "head_rate": _two_digits(head_rate),
        "muon_rate": _two_digits(_FINETUNE_MUON_FACTOR * full_rate),
    }


def finetune_warmup(steps: float) -> int:
    """Choose the warm-up steps for fine-tuning: a twelfth of the run, and 500 at most."""
    return min(_MAX_FINETUNE_WARMUP_STEPS, round(steps / 12))


def _two_digits(rate: float) -> float:
    return float(f"{rate:.2g}")
