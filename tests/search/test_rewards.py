import torch

from zhuyi.search.rewards import RewardRule


def rewarded(rule, *hypotheses):
    seen = torch.tensor(hypotheses)
    logits = torch.zeros(len(seen), 8)
    rule(logits, seen, seen.shape[1] - 1)
    return [{token: reward for token, reward in enumerate(row) if reward} for row in logits.tolist()]


def test_each_ngram_pays_once_where_the_hypothesis_ends_with_its_start():
    rule = RewardRule([{(3,): 1, (0, 3): 2, (3, 4): 4, (0, 3, 4, 5): 8}, {}, {(6,): 1}], torch.device("cpu"))
    assert rewarded(rule, [0], [0], [0]) == [{3: 3}, {}, {6: 1}]
    rule.select(torch.tensor([0, 0, 2]))
    assert rewarded(rule, [0, 3], [0, 7], [0, 3]) == [{4: 4}, {3: 1}, {6: 1}]
    rule.select(torch.tensor([1, 0]))
    assert rewarded(rule, [0, 7, 3], [0, 3, 4]) == [{4: 4}, {5: 8}]
    assert rewarded(rule, [0, 7, 3, 4], [0, 3, 4, 3]) == [{}, {}]
