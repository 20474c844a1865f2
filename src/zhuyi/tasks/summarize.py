"""Summarization. A document that is longer than the context is cut into chunks, whose summaries are joined."""

from collections.abc import Sequence

from zhuyi.config.options import SummarizeOptions
from zhuyi.data.example import Example
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import is_spaced, language_of_text
from zhuyi.search.state import Hypothesis
from zhuyi.tasks.base import LINE_BREAKS, Evaluation, Record
from zhuyi.tasks.generative import GenerativeTask
from zhuyi.tasks.metrics import rouge_scores
from zhuyi.text.sentences import cut_to_fit

_DEFAULT_MAX_TOKENS = 200
_MAX_CHARACTERS_PER_TOKEN = 50  # A longer text is taken not to fit, which saves tokenizing it.
_LANGUAGE_SAMPLE_CHARACTERS = 500


class Summarizer(GenerativeTask[SummarizeOptions]):
    """Summarizes documents of any length with an encoder-decoder."""

    name = "summarize"

    def __init__(self, model: LoadedModel, options: SummarizeOptions) -> None:
        generation = model.generations.get("summarize", model.default_generation)
        super().__init__(model, options, generation, _DEFAULT_MAX_TOKENS)

    def records(self, inputs: Sequence[str], numbers: Sequence[int]) -> list[Record]:
        all_flags: list[set[str]] = [set() for _ in inputs]
        documents = list(map(self._split_into_chunks, inputs, numbers, all_flags))
        all_chunks = []
        seed_keys = []
        for number, chunks in zip(numbers, documents, strict=True):
            all_chunks += chunks
            seed_keys += [(number, index) for index in range(len(chunks))]
        generated = iter(self.generator.generate(self.encode(all_chunks), seed_keys))

        records = []
        for chunks, flags in zip(documents, all_flags, strict=True):
            chunk_outputs = []
            for chunk in chunks:
                outputs = [(self._decode(hypothesis), hypothesis) for hypothesis in next(generated)]
                flags |= self.output_flags(chunk, *outputs[0])
                chunk_outputs.append(outputs)
            records.append(self.record(chunk_outputs, flags, _separator(chunks)))
        return records

    def _decode(self, hypothesis: Hypothesis) -> str:
        return LINE_BREAKS.sub(" ", self.model.target.decode(hypothesis.tokens).strip())

    def _split_into_chunks(self, document: str, number: int, flags: set[str]) -> list[str]:
        """Cut a document into chunks that fit the context. A blank one has none."""
        document = self.check_input(document, number, flags).strip()
        chunks = cut_to_fit(document, self._fits) if document else []
        if len(chunks) > 1:
            flags.add("in_pieces")
        flags.update(self.model.familiarity.flags(document))
        return chunks

    def _fits(self, chunk: str) -> bool:
        if len(chunk) >= _MAX_CHARACTERS_PER_TOKEN * self.max_source_tokens:
            return False
        return len(self.model.source.encode(self.prompt + chunk)) <= self.model.max_input_tokens(self.options.limit)

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        records = self.predict_for_evaluation([example.text("document") for example in examples])
        outputs = [record["text"] for record in records]
        references = [example.parts["summary"] for example in examples]
        return Evaluation(rouge_scores(outputs, references) | {"examples": len(examples)}, records)


def _separator(chunks: Sequence[str]) -> str:
    """Return what joins the chunks' summaries: a space, unless the document's language is written without."""
    sample = [chunks[0][:_LANGUAGE_SAMPLE_CHARACTERS]] if chunks else []
    return " " if is_spaced(language_of_text(sample)) else ""
