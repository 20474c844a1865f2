"""Validation during the training of a translator."""

from zhuyi.config.options import DecodingOptions, TranslateOptions
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.inference.model import LoadedModel
from zhuyi.runtime.workers import Workers
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.run_data import RunData
from zhuyi.tasks.job import GREEDY, TaskJob
from zhuyi.tasks.metrics import bleu_metric
from zhuyi.tasks.translate.alignment_layer import AlignmentLayerSelector
from zhuyi.tasks.translate.task import Translator
from zhuyi.training.job import Validation


class TranslationJob(TaskJob):
    """Validates by the loss and BLEU alone, and also chooses the cross-attention layer that aligns words best."""

    def __init__(self, model: LoadedModel, manifest: Manifest, data: RunData) -> None:
        super().__init__(model, manifest, data)
        self._generator = SequenceGenerator(model, model.default_generation, DecodingOptions.parse(GREEDY))
        references = [example.text("target") for example in data.validation]
        self._bleu = bleu_metric(manifest.target_lang, [references])
        self._layer_selector = AlignmentLayerSelector(data.training) if model.profile else None

    def validate(self, workers: Workers) -> Validation:
        outputs = self._translate_validation_set()
        scores = {"loss": self.validation_loss(workers), "bleu": self._bleu.corpus_score(outputs, None).score}
        alignment = None
        if self._layer_selector:
            [choice] = workers.map(self._layer_selector.choose, [self._generator])
            alignment = choice.model_dump() if choice else None
        return Validation(scores, self.format_sample(outputs[0]), {"alignment": alignment})

    def _translate_validation_set(self) -> list[str]:
        # Early in a run many outputs loop, and searching those again would take time from training.
        no_repeat = self._generator.generation.no_repeat
        translator = Translator(self.model, TranslateOptions.parse(GREEDY | {"split": False, "no_repeat": no_repeat}))
        sources = [example.text("source") for example in self.data.validation]
        return [record["text"] for record in translator.records(sources, range(1, len(sources) + 1))]
