"""A task from outside the package, and the example in CONTRIBUTING.md: `rate` predicts a number for a text."""

import torch

from zhuyi.config import presets
from zhuyi.config.metric import Metric
from zhuyi.config.options import TaskOptions
from zhuyi.config.tasks import TaskSpec
from zhuyi.data.columns import Kind, Part
from zhuyi.data.fields import read_examples
from zhuyi.datasets.base import EncodedExample, TaskDataset
from zhuyi.tasks.base import Evaluation, Replay, sorted_flags
from zhuyi.tasks.encoder import EncoderTask, run_encoder
from zhuyi.training.step import Loss

COLUMNS = (Part("text", "text review"), Part("rating", "rating stars", Kind.LABEL))


class RateOptions(TaskOptions):
    digits: int = 2


RATE = TaskSpec(
    name="rate",
    summary="Predict a rating for each text.",
    dataset=f"{__name__}:RateDataset",
    predictor=f"{__name__}:Rater",
    metric=Metric("mae", "mean absolute error", higher_is_better=False),
    options=RateOptions,
    model="encoder-only",
    head="sequence",
    head_outputs=1,
    presets=presets.ENCODERS,
    base_tasks=("classify",),
)


class RateDataset(TaskDataset):
    """Texts, each with a whole number of stars."""

    def read(self, sources, options, notify):
        examples = read_examples(sources, options, notify, COLUMNS)
        for index, example in enumerate(examples):
            if not example.problem and not example.text("rating").isdecimal():
                examples[index] = example._replace(problem="a rating that is not a whole number")
        return examples

    def sides(self, example):
        return example.text("text"), example.text("rating")

    def encode_examples(self, examples, config):
        for example in examples:
            text = config.source.encode(example.text("text"))
            ids, _ = config.source.special_tokens.around(text[: config.max_length])
            row = (ids, [0, int(example.text("rating"))])  # The 0 says that there is no second text.
            yield EncodedExample([row], is_truncated=len(text) > config.max_length)


class Rater(EncoderTask[RateOptions]):
    """Regression from the encoder's pooled states, trained by the squared error."""

    name = "rate"
    result = "rating"

    @classmethod
    def loss(cls, model, rows, batch, label_smoothing):
        encoded = run_encoder(model, rows, batch)
        predicted = model.module.class_logits(encoded.text, encoded.states).mean(0)  # [batch, 1]
        ratings = torch.tensor(encoded.targets, device=predicted.device)
        total = (predicted - ratings).square().sum()
        return Loss(total, total.detach(), len(batch))

    def records(self, inputs, numbers):
        max_tokens = self.model.max_input_tokens(self.options.limit)
        rows, records = [], []
        for text, number in zip(inputs, numbers, strict=True):
            flags = set()
            tokens = self.tokenize_input(text, number, flags)
            rows.append(self.row(tokens.ids[:max_tokens]))
            records.append({"flags": sorted_flags(flags)})
        for index, output in self.run_rows(rows):
            records[index]["rating"] = round(output.item(), self.options.digits)
        return records

    def line(self, record):
        return str(record["rating"])

    def evaluate_examples(self, examples):
        records = self.predict_for_evaluation([example.text("text") for example in examples])
        errors = [
            abs(record["rating"] - int(example.text("rating")))
            for record, example in zip(records, examples, strict=True)
        ]
        return Evaluation({"mae": sum(errors) / len(errors), "examples": len(examples)}, records)

    def replay(self, text, target):
        return Replay(self.tokenize_for_trace(text, target).with_special_tokens(self.model.source.special_tokens))
