"""Five kinds of attention in one small language model: the cache's size, speed, quality, and longer texts."""

import time
from pathlib import Path

import numpy as np
import torch
from common import DATA, read_lines, write_lines
from matplotlib.figure import Figure
from torch import Tensor

import zhuyi
from chapters.bench import SEEDS, Found, Say, over_seeds, sheet
from zhuyi.attention import KeyValueCache
from zhuyi.views.charts import line_styles, plot_seeds, style_axes

MODELS = ("gpt", "gpt:key_value_heads=2", "gpt:attention_window=16", "gpt:latent_rank=28", "gpt:positions=alibi")
TRAINED_LENGTH, BLOCKS, WINDOWS = 64, 4, 160
SETTINGS = {"width": 64, "heads": 8, "layers": 2, "vocabulary": 600, "max_length": TRAINED_LENGTH, "lines": False}
SETTINGS |= {"batch_tokens": 1000, "micro_batches": 2}
CACHED, BATCH, TRIES = (64, 2048), 16, 40


def train(work: Path) -> dict[str, Found]:
    lines = read_lines(DATA / "tiny_shakespeare" / "input.txt.gz")
    parts = {"train": lines[:36_700], "valid": lines[36_700:37_000], "test": lines[37_000:]}
    training, valid, test = (write_lines(work / f"shakespeare-{name}.txt", part) for name, part in parts.items())
    options = {"arch": MODELS, "seeds": SEEDS, "baseline": "gpt", "epochs": 1, "set": SETTINGS, "quiet": True}
    results = zhuyi.compare("generate", training, valid=valid, test=test, out=work / "modern", **options)
    return {result["name"]: result for result in results}


@torch.inference_mode()
def perplexity_by_position(model: zhuyi.Model, text: str) -> list[float]:
    """For each block of the trained length in a window that is read whole. Every block is scored on the same tokens."""
    decoder = model.module.decoder
    windows = torch.tensor(model.tokenizer.encode(text)).unfold(0, BLOCKS * TRAINED_LENGTH + 1, TRAINED_LENGTH)
    losses = []
    for batch in windows[:WINDOWS].split(4):
        logits = decoder.logits(decoder(batch[:, :-1], decoder.start(None))[0])
        losses.append(torch.nn.functional.cross_entropy(logits.mT, batch[:, 1:], reduction="none"))
    by_block = torch.cat(losses).view(WINDOWS, BLOCKS, TRAINED_LENGTH)
    # A window's block b is the text's block `window + b`.
    return [float(by_block[BLOCKS - 1 - block : WINDOWS - block, block].mean().exp()) for block in range(BLOCKS)]


def cache_bytes(cache: KeyValueCache) -> int:
    """Latent attention has one tensor as both."""
    tensors: dict[int, Tensor] = {tensor.data_ptr(): tensor for tensor in (cache.keys, cache.values)}
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors.values())


@torch.inference_mode()
def decoding_cost(model: zhuyi.Model, cached: int) -> Found:
    """The kilobytes of one text's cache, and the CPU time of a step for a batch: the best of some tries."""
    decoder = model.module.decoder
    state = decoder.start(None)
    for tokens in torch.randint(len(model.tokenizer), (1, cached)).split(256, 1):
        decoder(tokens, state)
    kilobytes = sum(map(cache_bytes, state.pasts)) / 1024
    state.select(torch.zeros(BATCH, dtype=torch.int64))
    seconds = []
    for tokens in torch.randint(len(model.tokenizer), (TRIES, BATCH, 1)):
        began = time.process_time()
        decoder.logits(decoder(tokens, state)[0])
        seconds.append(time.process_time() - began)
    return {"kilobytes": round(kilobytes), "milliseconds": round(1000 * min(seconds), 2)}


def measure(work: Path) -> Found:
    results = train(work)
    text = (work / "shakespeare-test.txt").read_text(encoding="utf-8")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    by_position, costs = {}, {}
    for name, result in results.items():
        models = [zhuyi.load(run["model"], device="cpu") for run in result["runs"]]
        by_position[name] = np.round([perplexity_by_position(model, text) for model in models], 1).tolist()
        costs[name] = {str(cached): decoding_cost(models[0], cached) for cached in CACHED}
        costs[name]["parameters"] = result["parameters"]
    torch.set_num_threads(threads)
    return {"figures": {"perplexity": over_seeds(results, 2), "by_position": by_position, "costs": costs}}


def draw(found: Found, say: Say) -> Figure:
    figure, figures = sheet(9.5, 3.4), found["figures"]
    seeds, positions = figure.subplots(1, 2, width_ratios=[1, 1.3])
    labels = say("full|grouped|windowed|latent|ALiBi", "全注意力|分组查询|滑动窗口|潜在注意力|ALiBi").split("|")
    plot_seeds(seeds, {label: figures["perplexity"][name]["seeds"] for label, name in zip(labels, MODELS, strict=True)})
    seeds.set_title(say("At the trained length: three seeds", "训练长度以内：三个随机种子"), fontsize=9.5)
    seeds.set(xlabel=say("perplexity", "困惑度"))

    ends = TRAINED_LENGTH * np.arange(1, BLOCKS + 1)
    for label, name, style in zip(labels, MODELS, line_styles(), strict=False):
        values = np.array(figures["by_position"][name])
        positions.plot(ends, values.mean(0), label=label, **style)
        positions.fill_between(ends, values.min(0), values.max(0), color=style["color"], alpha=0.15, linewidth=0)
    positions.set_title(say("Past the trained length of 64", "超出训练长度 64 之后"), fontsize=9.5)
    positions.set(xlabel=say("position of the token, up to", "词元的位置（每段的上限）"), xticks=ends)
    positions.set(ylabel=say("perplexity", "困惑度"), ylim=(0, None))
    positions.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    style_axes(positions)
    return figure
