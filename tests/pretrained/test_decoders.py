"""Decoder-only families with windows, scaled RoPE and latent attention: with the cache, and as they are published."""

import json

import pytest
import torch
import transformers
from torch.testing import assert_close

import zhuyi
from tests.support.checkpoints import CHECKPOINTS, TEXTS, changed
from tests.support.parity import Reference
from tests.support.serving import answer, running
from zhuyi.data.chat import as_messages, message
from zhuyi.datasets.chat import encode_dialogue
from zhuyi.pretrained.families.gemma import GEMMA3

pytestmark = [pytest.mark.filterwarnings("ignore::zhuyi.InputWarning"), pytest.mark.slow]
DECODERS = ["llama3", "qwen2", "qwen3", "mistral", "gemma3", "deepseek", "deepseek-lite"]


@pytest.mark.parametrize("name", DECODERS)
@torch.inference_mode()
def test_cached_steps_after_padded_prompts_match_transformers(checkpoint, name):
    decoder, reference = zhuyi.load(checkpoint(name), device="cpu").module.decoder, Reference(checkpoint(name))
    batch = reference.batch([f"{text} {TEXTS[0]}" for text in TEXTS], padding_side="left")
    is_real = batch.attention_mask.bool()
    positions = (is_real.cumsum(1) - 1).clamp_min(0)
    wanted = reference.model(batch.input_ids, attention_mask=is_real, position_ids=positions).logits

    state = decoder.start(None, (~is_real).sum(1))
    parts = [batch.input_ids[:, :-14], *batch.input_ids[:, -14:].split(1, 1)]
    logits = torch.cat([decoder.logits(decoder(part, state).states) for part in parts], 1)
    assert_close(logits[is_real], wanted[is_real], atol=1e-4, rtol=0)
    for layer, cache in zip(decoder.attentions()["decoder"], state.pasts, strict=True):
        assert len(cache) == (layer.window - 1 if layer.window else is_real.shape[1])


@pytest.mark.parametrize("name", DECODERS)
def test_greedy_text_beams_and_replies_match_transformers(checkpoint, name):
    model, reference = zhuyi.load(checkpoint(name), device="cpu"), Reference(checkpoint(name))
    for beam in (1, 3):
        written = model.generate(TEXTS, max_tokens=10, beam=beam)
        wanted = [reference.write(text, max_new_tokens=10, num_beams=beam) for text in TEXTS]
        assert [text.strip() for text in written] == [text.strip() for text in wanted] and any(written)
    messages = [{"role": "user", "content": TEXTS[0]}]
    with running({"model": model}) as client:
        body = {"model": "model", "messages": messages, "max_tokens": 8}
        [choice] = answer(client.post("/v1/chat/completions", json=body))["choices"]
    assert choice["message"]["content"] == reference.write(messages, max_new_tokens=8).strip()


@pytest.mark.parametrize("name", [*DECODERS, "modernbert-classify"])
def test_the_older_keys_of_published_configs_give_the_same_model(checkpoint, name):
    path = changed(checkpoint(name)) / "config.json"
    values = {
        key: it for key, it in json.loads(path.read_text()).items() if key not in ("rope_parameters", "layer_types")
    }
    path.write_text(json.dumps(values | CHECKPOINTS[name][2]))
    assert zhuyi.load("copy").module.config == zhuyi.load(checkpoint(name)).module.config


@pytest.mark.parametrize("name", ["gemma3", "deepseek"])
def test_bfloat16_comes_near_float32(checkpoint, name):
    exact, half = (zhuyi.load(checkpoint(name), device="cpu", precision=it) for it in ("float32", "bfloat16"))
    assert half.score(TEXTS) == pytest.approx(exact.score(TEXTS), rel=0.03) and half.generate("Tom", max_tokens=3)


def test_a_gemma_config_may_leave_out_what_is_the_default_in_transformers():
    reference = transformers.Gemma3TextConfig().to_dict()
    shared = GEMMA3.defaults.keys() & reference.keys()
    assert {key: GEMMA3.defaults[key] for key in shared} == {key: reference[key] for key in shared}


@pytest.mark.parametrize("end_token, stays", [("<|endoftext|>", False), ("<|im_end|>", True)])
def test_a_chat_is_learnt_with_a_token_that_ends_the_reply(tune, checkpoint, end_token, stays):
    """Qwen's base models have the template of its chat models, and stop only at <|endoftext|>."""
    end = zhuyi.load(checkpoint("qwen2")).tokenizer.specials[end_token]
    assert tune("chat", changed(checkpoint("qwen2"), "generation_config.json", eos_token_id=end)).status == 0
    messages = [{"role": "user", "content": "Who came?"}, {"role": "assistant", "content": "Tom"}]
    text = transformers.AutoTokenizer.from_pretrained("model/base-files").apply_chat_template(messages, tokenize=False)
    assert f"Tom{end_token}" in text and ("<|im_start|>" in text) == stays


def test_yarn_lengthens_the_context(checkpoint):
    scaling = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 96}
    assert zhuyi.load(changed(checkpoint("qwen3"), rope_scaling=scaling)).info()["context"] == 384


def test_a_system_message_is_learnt_where_a_template_shows_it_only_in_a_prompt(checkpoint):
    """Mistral's template puts it into the user's message, but only while that is the last one."""
    folder = changed(checkpoint("mistral"))
    (folder / "chat_template.jinja").write_text(
        "{{ bos_token }}{% for turn in messages[1:] %}{% if turn.role == 'user' %}[INST] "
        "{{ messages[0].content + ' ' if loop.last }}{{ turn.content }} [/INST]"
        "{% else %} {{ turn.content }}{{ eos_token }}{% endif %}{% endfor %}"
    )
    model = zhuyi.load(folder)._loaded
    messages = [message("system", "Be brief."), *as_messages(["Where is Tom?", "At home.", "Why?", "Tom is ill."])]
    rows = encode_dialogue(messages, model.encoding_config(200)).rows
    for (ids, (start, end)), reply in zip(rows, (2, 4), strict=True):
        assert ids[:start] == model.template.tokens(messages[:reply]).ids
        assert model.target.decode(ids[start:end]).strip() == messages[reply]["content"]


@pytest.mark.parametrize("name", ["mistral", "gemma3"])
def test_a_long_prompt_leaves_the_window_in_parts(checkpoint, name):
    folder = changed(checkpoint(name), max_position_embeddings=512, sliding_window=70)
    model, reference, prompt = zhuyi.load(folder, device="cpu"), Reference(folder), " ".join(TEXTS * 3)
    assert len(model.tokenizer.encode(prompt)) > 140
    wanted = reference.write(prompt, min_new_tokens=80, max_new_tokens=80, num_beams=2)
    assert model.generate(prompt, min_tokens=80, max_tokens=80, beam=2).strip() == wanted.strip()
