"""The table of tasks: one `TaskSpec` for each, which tells the rest of zhuyi how to treat it.

Other code asks a spec for the property that it cares about, and never compares a task's name.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from zhuyi.config import options, presets
from zhuyi.config.metric import ACCURACY, BLEU, F1, LOSS, PERPLEXITY, ROUGE_L, WER, Metric
from zhuyi.config.options import PromptOptions, TaskOptions
from zhuyi.config.presets import Presets
from zhuyi.config.settings import TranslationTrainingConfig
from zhuyi.errors import unknown_choice

_COMPARED_BY_MODEL = {
    "encoder-decoder": ("seq2seq", "bahdanau", "luong", "gnmt", "transformer"),
    "decoder-only": ("nnlm", "rnn", "lstm", "gpt"),
    "encoder-only": ("lstm", "transformer"),
}


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """What zhuyi must know of a task before it imports the task's code, or torch."""

    name: str
    """As in `zhuyi train NAME`, `zhuyi NAME` and `POST /api/NAME`."""
    summary: str
    """One sentence for the help."""
    example: str = ""
    """The arguments of a command line for the help, after `zhuyi NAME`."""
    dataset: str
    """The `TaskDataset` that reads and encodes examples, as "module:Class"."""
    predictor: str
    """The `Task` that predicts, evaluates and gives the loss, as "module:Class"."""
    job: str = "zhuyi.tasks.job:TaskJob"
    """What the trainer gets its batches and validation from. The default validates by the task's own evaluation."""
    metric: Metric
    """The validation score that picks the best checkpoint."""
    options: type[TaskOptions] = TaskOptions
    """The options of a prediction. The command's flags, Python's keywords and the server's fields derive from them."""

    # The model.
    model: Literal["encoder-decoder", "decoder-only", "encoder-only"]
    """The kind of model that is trained from scratch."""
    modality: Literal["text", "image", "audio"] = "text"
    """What the model reads."""
    head: Literal["sequence", "tokens", "words"] | None = None
    """What an encoder-only model predicts: a label for the sequence, a label for each token, or masked tokens."""
    head_outputs: int | None = None
    """The size of the head, if that is fixed. By default it has one output for each label in the data."""
    presets: Presets = field(default_factory=dict)
    """The architectures that `--arch` can name, the default first. With none, the task needs `--base`."""
    compared: tuple[str, ...] = ()
    """The presets that `compare` trains without `--arch`, if not the usual ones for its kind of model."""
    extra_settings: tuple[str, ...] = ()
    """Keys of `--set` that have an effect only on the tasks that list them."""

    # The data and the output.
    is_bilingual: bool = False
    """Whether the input and the output are parallel sentences in two languages."""
    is_dialogue: bool = False
    """Whether an input is a list of messages."""
    is_scored_by_loss: bool = False
    """Whether evaluation only scores the given text, and so makes no outputs."""
    no_repeat: int = 0
    """The size of the n-grams that a model trained from scratch does not repeat; 0 allows any."""

    # Fine-tuning.
    suggested_base: str | None = None
    """A pretrained model that messages recommend."""
    base_tasks: tuple[str, ...] = ()
    """A pretrained family that has a variant for one of these tasks can be fine-tuned for this one.

    "translate" stands for any text-to-text encoder-decoder, and "generate" for any decoder-only model.
    """
    pretrained_predictor: str | None = None
    """Takes the place of `predictor` for a checkpoint that zhuyi did not train."""
    finetune_max_length: int = 512
    """The default `max_length`."""
    finetune_generation: Mapping[str, Any] = field(default_factory=dict)
    """Defaults for the fine-tuned model's generation_config.json, by transformers' keys."""
    validation_passes: int = 1
    """About how many forward passes it costs to validate one example. It is used to plan a time budget."""

    @property
    def default_comparison(self) -> tuple[str, ...]:
        """The presets that `compare` trains without `--arch`."""
        return self.compared or _COMPARED_BY_MODEL[self.model]

    @property
    def is_encoder_decoder(self) -> bool:
        return self.model == "encoder-decoder"

    @property
    def is_decoder_only(self) -> bool:
        return self.model == "decoder-only"

    @property
    def is_encoder_only(self) -> bool:
        return self.model == "encoder-only"

    @property
    def reads_media(self) -> bool:
        """Whether an input is the path of an image or a recording."""
        return self.modality != "text"

    @property
    def is_text_to_text(self) -> bool:
        """Whether an encoder reads one text and a decoder generates another."""
        return self.is_encoder_decoder and not self.reads_media

    @property
    def has_labels(self) -> bool:
        """Whether the head predicts classes, tags or positions, and not tokens of the vocabulary."""
        return self.head in ("sequence", "tokens")

    @property
    def has_named_labels(self) -> bool:
        """Whether the outputs of the head are the labels found in the training data."""
        return self.has_labels and self.head_outputs is None

    @property
    def is_self_supervised(self) -> bool:
        """Whether it is a causal or a masked language model, whose examples have no targets."""
        return self.is_decoder_only or self.head == "words"

    @property
    def is_scored_by_search(self) -> bool:
        """Whether evaluation generates text by beam search and scores that."""
        return self.is_encoder_decoder and not self.is_scored_by_loss

    @property
    def takes_prompt(self) -> bool:
        """Whether a prefix such as T5's "summarize: " can be put before each input."""
        return issubclass(self.options, PromptOptions)


TASKS: dict[str, TaskSpec] = {}
"""Every task, by name. Read it when it is needed, not at import, since `register_task` may add to it."""


def register_task(spec: TaskSpec) -> None:
    """Add a task to the table. A name can be taken only once."""
    if spec.name in TASKS:
        raise ValueError(f"There is already a task named {spec.name}.")
    if spec.is_encoder_only != (spec.head is not None):
        raise ValueError(f"The task {spec.name} must have a head if its model is encoder-only, and none otherwise.")
    TASKS[spec.name] = spec


def task_spec(name: object) -> TaskSpec:
    """Return the task of this name, or raise an `InputError` that lists the tasks."""
    if not isinstance(name, str) or name not in TASKS:
        raise unknown_choice("task", name, TASKS)
    return TASKS[name]


def all_task_options() -> list[type[TaskOptions]]:
    """List the option classes of all tasks, for the commands and routes that serve any task.

    The first task comes last, so that its description wins where several have an option of one name.
    """
    return [spec.options for spec in reversed(TASKS.values())]


_T5 = "google-t5/t5-small"
_BERT = "google-bert/bert-base-multilingual-cased"

_BUILT_IN = (
    TaskSpec(
        name="translate",
        summary="Translate text.",
        example='google-t5/t5-small --target-lang de "The house is wonderful."',
        dataset="zhuyi.datasets.translate:TranslateDataset",
        predictor="zhuyi.tasks.translate.task:Translator",
        job="zhuyi.tasks.translate.job:TranslationJob",
        metric=BLEU,
        options=options.TranslateOptions,
        model="encoder-decoder",
        presets=presets.TEXT_TO_TEXT,
        extra_settings=tuple(TranslationTrainingConfig.model_fields),
        is_bilingual=True,
        suggested_base=_T5,
        base_tasks=("translate", "generate"),
        finetune_max_length=256,
        finetune_generation={"num_beams": 4, "max_new_tokens": 300},
        validation_passes=3,
    ),
    TaskSpec(
        name="summarize",
        summary="Summarize documents.",
        example="facebook/bart-large-cnn --whole -i article.txt",
        dataset="zhuyi.datasets.summarize:SummarizeDataset",
        predictor="zhuyi.tasks.summarize:Summarizer",
        metric=ROUGE_L,
        options=options.SummarizeOptions,
        model="encoder-decoder",
        # Both sides are in one language, and the source is long.
        presets=presets.with_settings(presets.TEXT_TO_TEXT, shared_vocabulary=True, max_length=512),
        no_repeat=3,
        suggested_base=_T5,
        base_tasks=("translate",),
        finetune_generation={"num_beams": 4, "max_new_tokens": 200, "no_repeat_ngram_size": 3},
        validation_passes=3,
    ),
    TaskSpec(
        name="chat",
        summary="Reply to messages.",
        example="HuggingFaceTB/SmolLM2-135M-Instruct",
        dataset="zhuyi.datasets.chat:ChatDataset",
        predictor="zhuyi.tasks.chat:Chat",
        metric=PERPLEXITY,
        options=options.ChatOptions,
        model="encoder-decoder",
        presets=presets.with_settings(presets.TEXT_TO_TEXT, shared_vocabulary=True),
        extra_settings=("history",),
        is_dialogue=True,
        is_scored_by_loss=True,
        no_repeat=3,
        suggested_base="HuggingFaceTB/SmolLM2-135M-Instruct",
        base_tasks=("translate", "generate"),
        finetune_generation={"max_new_tokens": 512},
    ),
    TaskSpec(
        name="generate",
        summary="Continue a prompt with a language model.",
        example='openai-community/gpt2 "Once upon a time" --samples 3',
        dataset="zhuyi.datasets.generate:GenerateDataset",
        predictor="zhuyi.tasks.generate:Generator",
        metric=PERPLEXITY,
        options=options.GenerateOptions,
        model="decoder-only",
        presets=presets.LANGUAGE_MODELS,
        extra_settings=("lines",),
        is_scored_by_loss=True,
        suggested_base="openai-community/gpt2",
        base_tasks=("generate",),
        finetune_max_length=256,
        finetune_generation={"max_new_tokens": 100},
    ),
    TaskSpec(
        name="fill",
        summary="Predict each [MASK] with a masked language model.",
        example='google-bert/bert-base-uncased "Paris is the [MASK] of France."',
        dataset="zhuyi.datasets.fill:FillDataset",
        predictor="zhuyi.tasks.fill:Filler",
        metric=LOSS,
        options=options.FillOptions,
        model="encoder-only",
        head="words",
        presets=presets.ENCODERS,
        is_scored_by_loss=True,
        suggested_base=_BERT,
        base_tasks=("fill",),
    ),
    TaskSpec(
        name="classify",
        summary="Classify texts, pairs of texts or images.",
        example='distilbert/distilbert-base-uncased-finetuned-sst-2-english "A joy to watch."',
        dataset="zhuyi.datasets.classify:ClassifyDataset",
        predictor="zhuyi.tasks.classify.task:Classifier",
        metric=ACCURACY,
        options=options.ClassifyOptions,
        model="encoder-only",
        head="sequence",
        presets=presets.CLASSIFIERS,
        extra_settings=("pooling", "phrases", "naive_bayes", "spelling"),
        suggested_base=_BERT,
        base_tasks=("classify",),
    ),
    TaskSpec(
        name="tag",
        summary="Tag tokens, as in named entity recognition.",
        example='dslim/bert-base-NER "Angela Merkel visited Paris."',
        dataset="zhuyi.datasets.tag:TagDataset",
        predictor="zhuyi.tasks.tag:Tagger",
        metric=F1,
        model="encoder-only",
        head="tokens",
        presets=presets.TAGGERS,
        extra_settings=("spelling",),
        suggested_base=_BERT,
        base_tasks=("tag",),
        validation_passes=2,
    ),
    TaskSpec(
        name="answer",
        summary="Answer questions with a span of a context (extractive question answering).",
        example='distilbert/distilbert-base-cased-distilled-squad "Who came?" --context-file story.txt',
        dataset="zhuyi.datasets.answer:AnswerDataset",
        predictor="zhuyi.tasks.answer:Answerer",
        metric=F1,
        options=options.AnswerOptions,
        model="encoder-only",
        head="tokens",
        head_outputs=2,  # The start and the end of the answer.
        suggested_base=_BERT,
        base_tasks=("answer",),
        validation_passes=2,
    ),
    TaskSpec(
        name="caption",
        summary="Caption images.",
        example="captioner photo.jpg",
        dataset="zhuyi.datasets.caption:CaptionDataset",
        predictor="zhuyi.tasks.caption:Captioner",
        metric=BLEU,
        options=options.DecodingOptions,
        model="encoder-decoder",
        modality="image",
        presets=presets.IMAGE_TO_TEXT,
        compared=("seq2seq", "luong", "transformer"),
        suggested_base="google/vit-base-patch16-224",
    ),
    TaskSpec(
        name="transcribe",
        summary="Transcribe recordings (speech recognition).",
        example="openai/whisper-base talk.mp3 -o talk.srt",
        dataset="zhuyi.datasets.transcribe:TranscribeDataset",
        predictor="zhuyi.tasks.transcribe.task:Transcriber",
        metric=WER,
        options=options.TranscribeOptions,
        model="encoder-decoder",
        modality="audio",
        presets=presets.SPEECH_TO_TEXT,
        compared=("seq2seq", "luong", "transformer"),
        suggested_base="openai/whisper-base",
        base_tasks=("transcribe",),
        pretrained_predictor="zhuyi.tasks.transcribe.whisper:WhisperTranscriber",
    ),
)

for _spec in _BUILT_IN:
    register_task(_spec)
