"""The supported families of pretrained models, one module each.

A family is data, not a model class: it maps a `config.json` to a `ModelConfig`, and zhuyi's parameter names to the
checkpoint's tensor names. Loading, fine-tuning and export all work from that. To add one:

1. Copy the closest module: `llama.py` for a decoder-only model, `distilbert.py` for an encoder-only model, `bart.py`
   for an encoder-decoder, or `marian.py` for a variation of an existing family. `base.py` explains every field.
2. List it in `FAMILIES` below.
3. Add a tiny checkpoint to `_FAMILIES` and `CHECKPOINTS` in `tests/support/checkpoints.py`, so that the tests in
   `tests/pretrained/test_families.py` compare it with transformers.

If the family needs a layer that `ModelConfig` cannot describe, add a field there and implement it in `zhuyi.layers`.
"""

from zhuyi.pretrained.families.bart import BART
from zhuyi.pretrained.families.bert import BERT
from zhuyi.pretrained.families.distilbert import DISTILBERT
from zhuyi.pretrained.families.gpt2 import GPT2
from zhuyi.pretrained.families.llama import LLAMA
from zhuyi.pretrained.families.marian import MARIAN
from zhuyi.pretrained.families.roberta import ROBERTA, XLM_ROBERTA
from zhuyi.pretrained.families.t5 import T5
from zhuyi.pretrained.families.vit import VIT
from zhuyi.pretrained.families.whisper import WHISPER

FAMILIES = {
    family.model_type: family
    for family in (MARIAN, T5, BART, GPT2, LLAMA, BERT, ROBERTA, XLM_ROBERTA, DISTILBERT, WHISPER, VIT)
}
