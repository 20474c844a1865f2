"""What the tasks that write text share."""

from collections.abc import Sequence
from typing import TypeVar

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.options import DecodingOptions
from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.errors import InputError, warn
from zhuyi.inference.flags import loops
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.inference.model import LoadedModel
from zhuyi.search.state import Hypothesis
from zhuyi.tasks.base import Record, Replay, Task, in_order
from zhuyi.tokenization.base import SpecialTokens, Tokens

Options = TypeVar("Options", bound=DecodingOptions)
Outputs = Sequence[tuple[str, Hypothesis]]
"""Of one piece of an input, best first."""


class GenerativeTask(Task[Options]):
    def __init__(
        self, model: LoadedModel, options: Options, generation: GenerationConfig, usual_limit: int | None = None
    ) -> None:
        super().__init__(model, options)
        changes = {"max_tokens": generation.max_tokens or usual_limit}
        self.generator = SequenceGenerator(model, generation.model_copy(update=changes), options)
        prompt = getattr(options, "prompt", None)
        self.prompt: str = generation.prompt if prompt is None else prompt
        self.room = model.room(options.limit) - len(model.source.encode(self.prompt))
        """For the tokens of an input."""
        if self.room < 1:
            raise InputError(f"The prompt leaves no room for text in a context of {model.context:,} tokens.")

    @property
    def needs_records(self) -> bool:
        return self.options.n_best > 1

    def prompted(self, text: str) -> str:
        return self.prompt + text

    def encode(self, texts: Sequence[str]) -> Sequences:
        return Sequences.encode(self.model.source, list(map(self.prompted, texts)))

    def encode_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> EncodedPairs:
        """Encode inputs and their given outputs, to score those."""
        return EncodedPairs(self.encode(sources), Sequences.encode(self.model.target, targets))

    def locate_target(self, source: str, target: str) -> Tokens:
        """The target's tokens of `encode_pairs`, with their offsets."""
        return self.model.target.locate(target)

    def record(self, pieces: Sequence[Outputs], flags: set[str], gap: str = " ") -> Record:
        """Result `k` of an input joins result `k` of each of its pieces."""
        results = []
        for rank in range(max(map(len, pieces), default=1)):
            texts, found = (
                zip(*(piece[min(rank, len(piece) - 1)] for piece in pieces), strict=True) if pieces else ((), ())
            )
            results.append(self.scored(gap.join(texts), found))
        return results[0] | {"n_best": results, "flags": in_order(flags)}

    def scored(self, text: str, hypotheses: Sequence[Hypothesis]) -> Record:
        """One result, whose text is made of these hypotheses."""
        total = sum(hypothesis.log_probability for hypothesis in hypotheses)
        length = sum(len(hypothesis.tokens) + hypothesis.ended for hypothesis in hypotheses)
        score = self.generator.generation.normalised(total, max(1, length)) + sum(it.coverage for it in hypotheses)
        return {"text": text, "score": score, "log_probability": float(total), "tokens": length}

    def faults(self, source: str, output: str, hypothesis: Hypothesis) -> set[str]:
        faults = {"empty": not output.strip(), "length_limit": self.generator.is_cut(hypothesis)}
        faults["loop"] = loops(output) and not loops(source)
        faults["unknown_output"] = self.model.target.unknown in hypothesis.tokens
        return {flag for flag, is_so in faults.items() if is_so}

    def replay(self, text: str, target: str | None) -> Replay:
        """Of an encoder-decoder."""
        return self.replay_of(self.whole_or_first(self.prompt + text, self.model.room(self.options.limit)), target)

    def replay_of(self, source: Tokens, target: str | None) -> Replay:
        target_tokenizer, frame = self.model.target, self.generator.target_frame
        if target is None:
            written = target_tokenizer.spelt(self.generator.write(Sequences.of([source.ids]), [(1, 0)])[0][0].tokens)
            frame = SpecialTokens(frame.before[:1], frame.after)  # It writes any others itself.
        else:
            written = target_tokenizer.locate(target.strip())
            self.check_traceable(written)
        return Replay(source.framed(self.model.source.frame), written.framed(frame))

    def check_traceable(self, tokens: Tokens) -> None:
        if len(tokens) > self.model.longest(self.options.limit):
            raise InputError(self.model.too_long(self.options.limit, f"A text of {len(tokens):,} tokens"))
        if len(tokens) > (known := self.model.context - 1):
            warn(f"A trace takes its text whole. This has {len(tokens):,} tokens, but training had {known} at most.")
