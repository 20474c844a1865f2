"""A summary for each document. One that is longer than the context goes in pieces, whose summaries are joined."""

from collections.abc import Sequence

from zhuyi.config.options import SummarizeOptions
from zhuyi.data.example import Example
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import is_spaced, language_of_text
from zhuyi.tasks.base import LINE_BREAKS, Evaluation, Record
from zhuyi.tasks.generative import GenerativeTask
from zhuyi.tasks.metrics import rouge_scores
from zhuyi.text.sentences import cut_to_fit

_USUAL_LIMIT = 200


class Summarizer(GenerativeTask[SummarizeOptions]):
    name = "summarize"

    def __init__(self, model: LoadedModel, options: SummarizeOptions) -> None:
        super().__init__(model, options, model.generations.get("summarize", model.generations[""]), _USUAL_LIMIT)

    def records(self, inputs: Sequence[str], numbers: Sequence[int]) -> list[Record]:
        flags: list[set[str]] = [set() for _ in inputs]
        documents = [self._cut(*each) for each in zip(inputs, numbers, flags, strict=True)]
        places = [(number, i) for number, pieces in zip(numbers, documents, strict=True) for i in range(len(pieces))]
        found = iter(self.generator.write(self.encode([piece for pieces in documents for piece in pieces]), places))
        records = []
        for pieces, marks in zip(documents, flags, strict=True):
            outputs = [[(self._text(each.tokens), each) for each in next(found)] for _ in pieces]
            for piece, [(text, best), *_] in zip(pieces, outputs, strict=True):
                marks |= self.faults(piece, text, best)
            records.append(self.record(outputs, marks, " " * is_spaced(language_of_text(p[:500] for p in pieces[:1]))))
        return records

    def _text(self, ids: list[int]) -> str:
        return LINE_BREAKS.sub(" ", self.model.target.decode(ids).strip())

    def _cut(self, document: str, number: int, flags: set[str]) -> list[str]:
        def fits(part: str) -> bool:
            return len(part) < 50 * self.room and len(self.model.source.encode(self.prompt + part)) <= whole_room

        document, whole_room = self.checked(document, number, flags).strip(), self.model.room(self.options.limit)
        pieces = cut_to_fit(document, fits) if document else []
        flags.update(["in_pieces"] * (len(pieces) > 1), self.model.familiarity.flags(document))
        return pieces

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        records = self.judged([example.text("document") for example in examples])
        scores = rouge_scores([record["text"] for record in records], [each.parts["summary"] for each in examples])
        return Evaluation(scores | {"examples": len(examples)}, records)
