import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from zhuyi.data.batching import EncodedPairs, Sequences, shuffled_batches
from zhuyi.data.synthetic import generate_pairs
from zhuyi.tokenization.base import SpecialTokens
from zhuyi.tokenization.sentencepiece import END, PAD, START, UNKNOWN, SentencePieceTokenizer

AWKWARD = [
    "▁",
    " ",
    "  ",
    "\t",
    "\n",
    "\r",
    "\0",
    "\ufeff",
    "\ufffd",
    "</s>",
    "<pad>",
    "<unk>",
    "<0x41>",
    "▅",
    "the",
    "猫",
]
texts = st.lists(st.text(max_size=4) | st.sampled_from(AWKWARD), max_size=12).map("".join)


@pytest.fixture(scope="module", params=[(t, s) for t in ("subwords", "characters") for s in (True, False)], ids=str)
def tokenizer(request, pairs):
    lines = [text for pair in pairs[:300] for text in pair] + ["a▁b  </s> <unk>\t<0x41> \0 \ufffd"] * 30
    return SentencePieceTokenizer.learn(lines, 600, tokens=request.param[0], spaced=request.param[1])


@given(texts)
@example("你好，真的？①m² 👩‍👩‍👧 ｆｕｌｌ é e\u0301")
@example("▁ starts, and ends ▁")
@example(" ")
def test_any_text_comes_back_unchanged(tokenizer, text):
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert tokenizer.encode_all([text]) == [ids]
    assert not {PAD, START, END, UNKNOWN} & set(ids)


@given(st.lists(texts, min_size=1, max_size=5), st.integers(1, 400), st.booleans())
def test_any_text_can_be_learnt_from(lines, size, spaced):
    tokenizer = SentencePieceTokenizer.learn(lines, size, spaced=spaced)
    assert [tokenizer.decode(tokenizer.encode(line)) for line in lines] == lines


@pytest.mark.parametrize("size", [1, 1000])
def test_a_space_comes_back_though_the_corpus_has_none(pairs, size):
    tokenizer = SentencePieceTokenizer.learn([chinese for chinese, _ in pairs[:2000]], size, spaced=False)
    assert tokenizer.decode(tokenizer.encode(" 猫 ▁ 狗")) == " 猫 ▁ 狗"


def test_common_words_are_single_tokens(pairs):
    tokenizer = SentencePieceTokenizer.learn([english for _, english in pairs[:1000]], 1000)
    assert tokenizer.pieces(tokenizer.encode("The clever cat will")) == ["▁The", "▁clever", "▁cat", "▁will"]


def test_the_vocabulary_grows_to_hold_a_large_alphabet():
    lines = ["".join(chr(0x4E00 + 20 * row + column) for column in range(20)) for row in range(100)]
    tokenizer = SentencePieceTokenizer.learn(lines * 2, 500, spaced=False)
    assert len(tokenizer.encode(lines[50])) == 20


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=1), st.integers(1, 200))
def test_batches_hold_each_pair_once_within_the_token_count(lengths, tokens):
    pairs = EncodedPairs(*(Sequences.of([7] * n for n in side) for side in zip(*lengths, strict=True)))
    batches = shuffled_batches([pairs.target.lengths, pairs.source.lengths], tokens, seed=1, epoch=0)
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    for batch in batches:
        sizes = (side.padded(batch, SpecialTokens(after=(END,)))[0].size for side in (pairs.source, pairs.target))
        assert len(batch) == 1 or sum(sizes) <= 2 * tokens


def test_balanced_batches_even_out_the_examples_of_a_step():
    lengths = np.random.default_rng(0).geometric(0.04, 1001).astype(np.int32)
    plain, balanced = (shuffled_batches([lengths], 200, 0, 0, balanced=it) for it in (False, True))
    fewest = [min(len(a) + len(b) for a, b in zip(it[::2], it[1::2], strict=False)) for it in (plain, balanced)]
    assert sorted(np.concatenate(balanced)) == list(range(1001)) and fewest[1] >= 2 * fewest[0]


def test_the_order_of_batches_follows_from_seed_and_epoch():
    pairs = EncodedPairs(*[Sequences.of([7] * (n % 9) for n in range(200))] * 2)
    orders = [
        tuple(np.concatenate(shuffled_batches([pairs.source.lengths], 30, *key)))
        for key in [(0, 0), (0, 0), (0, 1), (1, 0)]
    ]
    assert orders[0] == orders[1] and len(set(orders)) == 3


def test_the_grammar_reorders_and_knows_its_links():
    pairs = generate_pairs(500)
    assert (pairs[0].chinese, pairs[0].english) == ("汤姆追逐杰瑞", "Tom chases Jerry")
    assert pairs == generate_pairs(500) and len({pair.chinese for pair in pairs}) == 500
    linked = {(pair.chinese_words[i], pair.english_words[j]) for pair in pairs for i, j in pair.links}
    assert {english for chinese, english in linked if chinese == "猫"} == {"cat", "cats"}
    crossing = [any(i < k and j > m for i, j in pair.links for k, m in pair.links) for pair in pairs]
    assert sum(crossing) > 350
