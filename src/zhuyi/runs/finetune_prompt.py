"""How a fine-tuned model is told its task: by a prompt, a language tag or token, or a chat template."""

import itertools
from collections import Counter
from pathlib import Path

from zhuyi.config.options import DirectionOptions, TranscribeOptions
from zhuyi.config.run_options import TrainOptions
from zhuyi.config.tasks import TaskSpec
from zhuyi.data.chat import ChatTemplate, as_messages
from zhuyi.errors import InputError, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages, english_name
from zhuyi.runs.base_model import BaseCheckpoint
from zhuyi.runs.data import RunExamples
from zhuyi.tasks.media import load_files
from zhuyi.tasks.transcribe.whisper import WhisperTranscriber
from zhuyi.tasks.translate.chat import asks_for_own_pair
from zhuyi.tasks.translate.chat_prompt import default_instruction
from zhuyi.tasks.translate.direction import (
    choose_direction,
    choose_language_tokens,
    direction_prompts,
    language_tags,
    matches_direction,
)
from zhuyi.tasks.translate.variants import chinese_scripts
from zhuyi.text.language_tags import Locale, chinese_script, parse_locale, script_of

_LANGUAGE_SAMPLE = 5  # Recordings from which the spoken language is detected.


def target_variant(examples: RunExamples, options: TrainOptions) -> str | None:
    """Return a translator's target language, with the script or region that the options give or that the data has."""
    target = options.target_lang or examples.languages[1]
    if not examples.task.is_bilingual or not target:
        return None
    if parse_locale(target) == Locale("zh") and (script := chinese_script(examples.training.targets)):
        return f"zh-{script}"
    return target


def choose_prompt(
    base_model: LoadedModel, task: TaskSpec, languages: Languages, target: str | None, options: TrainOptions
) -> tuple[str, Languages]:
    """Choose the prefix for each input, such as T5's "summarize: ". Also return the languages, which it may reveal.

    `target` is the result of `target_variant`.
    """
    if not task.takes_prompt or base_model.profile:
        if options.prompt is not None:
            raise InputError("--prompt is for a pretrained base that learns to translate or to summarize.")
        return "", languages
    if options.prompt is not None:
        return options.prompt, languages
    if task.is_bilingual and base_model.is_language_model:
        if asks_for_own_pair(base_model, languages, target):
            return base_model.finetuning["prompt"], languages
        if not target:
            raise InputError(f"{base_model.name} is told which language to translate into. Give --target-lang.")
        return default_instruction(options.source_lang or languages[0], target), languages
    if task.is_bilingual:
        return _translation_prompt(base_model, task, languages, _requested_target(base_model, target, options))
    generation = base_model.generations.get(task.name)
    return (generation.prompt if generation else ""), languages


def _requested_target(base_model: LoadedModel, target: str | None, options: TrainOptions) -> str | None:
    """Return the target as the options give it, or in the data's script if the base has a tag or token for each."""
    scripts = chinese_scripts(base_model)
    return target if len(scripts) > 1 and script_of(target) in scripts else options.target_lang


def _translation_prompt(
    base_model: LoadedModel, task: TaskSpec, languages: Languages, given_target: str | None
) -> tuple[str, Languages]:
    """Choose the base's language tag or prompt for this language pair, or else write a prompt in T5's style."""
    source, target = languages
    default_prompt = base_model.default_generation.prompt
    if len(language_tags(base_model)) > 1 and target and (given_target or not default_prompt):
        direction = DirectionOptions.parse({"target_lang": given_target or target})
        return choose_direction(base_model, direction)[0].prompt, languages

    matching = direction_prompts(base_model, languages)
    if len(matching) == 1:
        [(language_pair, generation)] = matching.items()
        return generation.prompt, language_pair
    if not any(generation.prompt for generation in direction_prompts(base_model).values()):
        return (default_prompt if task.name in base_model.tasks else ""), languages
    if source and target:
        return f"translate {english_name(source)} to {english_name(target)}: ", languages
    warn(
        f"The languages are not known, so {base_model.name} gets none of its prompts. "
        "Give --source-lang and --target-lang."
    )
    return "", languages


def language_tokens_for(
    base_model: LoadedModel, languages: Languages, target: str | None, options: TrainOptions
) -> list[tuple[str, int]]:
    """Return the names and ids of the tokens for the data's two languages, if the base has such tokens."""
    ids = base_model.source.language_tokens
    if not ids:
        return []
    source = options.source_lang or languages[0]
    target = _requested_target(base_model, target, options) or languages[1]
    return [(token, ids[token]) for token in choose_language_tokens(base_model, source, target)]


def already_translates(base_model: LoadedModel, languages: Languages, prompt: str) -> bool:
    """Tell whether the base was made to translate between these languages, when it is given this prompt."""
    if any(generation.prompt == prompt for generation in direction_prompts(base_model, languages).values()):
        return True
    if list(base_model.tasks) != ["translate"] or not matches_direction(languages, base_model.languages):
        return False
    tags = language_tags(base_model)
    if len(tags) > 1 and not base_model.manifest:
        return prompt.strip() in tags
    return prompt == base_model.default_generation.prompt


def spoken_language(whisper: LoadedModel, examples: RunExamples) -> str:
    """Return the language of the transcripts, or else that of the base, or else detect it in the first recordings."""
    if language := examples.languages[0] or whisper.languages[0]:
        return language
    names = itertools.compress(examples.training.sources, examples.training.kept)
    paths = [Path(name) for name in itertools.islice(names, _LANGUAGE_SAMPLE)]
    detect = WhisperTranscriber(whisper, TranscribeOptions.parse({})).detect
    votes = Counter(detected for detected, _ in load_files(paths, detect) if detected)
    language = votes.most_common(1)[0][0] if votes else "en"
    examples.notify(f"The recordings sound like {english_name(language)}. If they are not, give --source-lang.")
    return language


def end_of_turn_token(base: BaseCheckpoint, base_model: LoadedModel) -> str | None:
    """Choose the token that ends a reply, for a pretrained language model that must learn a new chat template."""
    learns_to_chat = (base.task.is_dialogue or base.task.is_bilingual) and base_model.is_language_model
    if base.checkpoint is None or not learns_to_chat or _template_ends_replies(base_model):
        return None
    special_tokens = getattr(base_model.target, "specials", ())
    for token in base_model.target.pieces(base_model.default_generation.ends):
        if token in special_tokens:
            return token
    raise InputError(f"{base_model.name} names no token for the end of a text (eos_token_id), so no reply could end.")


def _template_ends_replies(model: LoadedModel) -> bool:
    """Whether the model has a chat template that ends a reply with a token at which generation stops.

    Qwen's base models come with their chat models' template, but never learnt its end token, and do not stop at it.
    """
    template = model.template
    if not isinstance(template, ChatTemplate):
        return False
    dialogue = template.text(as_messages(["Question", "Answer"]), to_reply=False)
    after_reply = template.tokenizer.tokenize_with_special_tokens(dialogue.rpartition("Answer")[2])
    return not set(after_reply.ids).isdisjoint(model.default_generation.ends)
