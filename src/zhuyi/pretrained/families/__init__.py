"""The closed list of families, by the `model_type` of their configs."""

from zhuyi.pretrained.families.bart import BART, MARIAN, T5
from zhuyi.pretrained.families.bert import BERT, DISTILBERT, ROBERTA, XLM_ROBERTA
from zhuyi.pretrained.families.gpt2 import GPT2, LLAMA
from zhuyi.pretrained.families.whisper import VIT, WHISPER

FAMILIES = {"marian": MARIAN, "t5": T5, "bart": BART, "gpt2": GPT2, "llama": LLAMA}
FAMILIES |= {"bert": BERT, "roberta": ROBERTA, "xlm-roberta": XLM_ROBERTA, "distilbert": DISTILBERT}
FAMILIES |= {"whisper": WHISPER, "vit": VIT}
