"""A user's own score function, from its file to a saved model."""

import contextlib
import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import zhuyi
from tests.support import write, write_pairs
from tests.support.networks import SOURCES, TARGETS, padded, random_network, small_settings
from zhuyi.attention import Attention, record, register_score
from zhuyi.config.model import ModelConfig
from zhuyi.config.plugins import SCORE_FACTORIES
from zhuyi.models.factory import build_model
from zhuyi.runtime.score_checks import ScoreTrial

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
PLUGIN = """
import torch
from zhuyi.attention import register_score

class Cosine(torch.nn.Module):
    def __init__(self, head_width, heads):
        super().__init__()
        self.sharpness = torch.nn.Parameter(5 + torch.rand(heads, 1, 1))
        self.register_buffer("mix", torch.randn(head_width, head_width))

    def forward(self, query, key):
        return self.sharpness * torch.cosine_similarity((query @ self.mix)[..., None, :], key[..., None, :, :], dim=-1)

register_score("cosine", Cosine)
"""


@pytest.fixture(autouse=True)
def nothing_registered():
    yield
    SCORE_FACTORIES.clear()


def test_a_registered_function_is_the_score_and_names_the_trace():
    register_score("near", lambda head_width, heads: lambda query, key: -torch.cdist(query, key))
    states = torch.randn(3, 4)
    with record() as calls:
        _, weights = Attention(4, score="near", projections=[])(states, return_weights=True)
    expected = torch.tensor([[-(query - key).norm() for key in states] for query in states]).softmax(-1)
    assert_close(weights[0], expected)
    assert calls[0].score == "near"


@pytest.mark.parametrize("arch", ["transformer", "luong"])
@torch.no_grad()
def test_a_module_keeps_its_own_initial_values_and_decodes_with_the_cache(arch):
    exec(PLUGIN, {})
    state = torch.get_rng_state()
    first, second = (build_model(ModelConfig.of(small_settings(arch, score="cosine")), 12, 12) for _ in range(2))
    for seed, module in enumerate((first, second)):
        module.initialise(seed)
    one, other = (module.attentions()["cross"][0].score for module in (first, second))
    assert 5 <= one.sharpness != other.sharpness >= 5 and torch.equal(one.mix, other.mix)
    assert torch.equal(state, torch.get_rng_state())

    module, tokens = random_network(arch, score="cosine"), padded(TARGETS).tokens
    cache = module.start(padded(SOURCES))
    steps = torch.cat([module.decoder(token, cache).states for token in tokens.split(1, 1)], 1)
    assert_close(steps, module.decoder(tokens, module.start(padded(SOURCES))).states)


@pytest.mark.slow
def test_a_model_names_its_score_and_needs_the_plugin_to_load(cli, train, pairs):
    write("cosine.py", PLUGIN)
    assert "--plugin FILE.py" in train("--set=score=cosine").refusal
    assert train("--steps=3", "--set=score=cosine", "--plugin=cosine.py").status == 0
    scores = zhuyi.load("model", device="cpu").score(pairs[:3])
    assert not any(b"cosine.py" in path.read_bytes() for path in Path("model").rglob("*") if path.is_file())

    SCORE_FACTORIES.clear()
    assert json.loads(cli("info", "model", "--json").out)["settings"]["score"] == "cosine"
    for command in (["translate", "model", pairs[0][0]], ["resume", "model", "--steps=1"]):
        SCORE_FACTORIES.clear()
        assert "score function 'cosine'" in cli(*command).refusal
    assert zhuyi.load("model", device="cpu", plugin="cosine.py").score(pairs[:3]) == scores
    for command in (["show", "model", pairs[0][0], "-o", "a.html"], ["resume", "model", "--steps=1"]):
        SCORE_FACTORIES.clear()
        assert cli(*command, "--plugin=cosine.py").status == 0


@pytest.mark.slow
def test_a_model_is_not_run_or_compared_with_a_score_that_has_changed(cli, pairs):
    command = ["compare", "translate", *write_pairs("train", pairs[:200]), "-o", "study", "--steps=2", "--beam=1"]
    command += ["--set=width=16", "--arch=transformer:score=cosine", "--plugin=cosine.py"]
    write("cosine.py", PLUGIN)
    assert cli(*command).status == 0
    write("cosine.py", f"# Another comment and another score.\n{PLUGIN}\nregister_score('other', Cosine)")
    assert "Trained already" in cli(*command).err

    write("cosine.py", PLUGIN.replace("self.sharpness *", "2 * self.sharpness *"))
    [folder] = Path("study").glob("transformer*")
    for arguments in (command, ["translate", folder, "Tom", "--plugin=cosine.py"]):
        assert "'cosine' has changed since" in cli(*arguments).refusal


def with_distance(first_query):
    def score(query, key):
        positions = first_query(query, key) + torch.arange(query.shape[-2])
        return query @ key.mT - (positions[:, None] - torch.arange(key.shape[-2])).abs()

    return score


@pytest.mark.parametrize(
    "score, kind, message",
    [
        (with_distance(lambda *_: 0), "decoder", "differs between a step and a whole text"),
        (lambda query, key: query @ (key - key.mean(-2, keepdim=True)).mT, "decoder", "depend on later ones"),
        (with_distance(lambda query, key: key.shape[-2] - query.shape[-2]), "decoder", None),
        (with_distance(lambda query, key: key.shape[-2] - query.shape[-2]), "cross", "depends on a query's position"),
        (lambda query, key: query @ key.mT + torch.rand(key.shape[-2]), "cross", None),
    ],
)
def test_a_score_that_would_generate_wrongly_is_refused(score, kind, message):
    register_score("own", lambda *_: score)
    with pytest.raises(zhuyi.InputError, match=message) if message else contextlib.nullcontext():
        ScoreTrial("own", 8, 2, 20).check_generation([kind])


def test_a_sample_tells_small_edits_apart():
    def sample(window=8, cap=10, scale=0.25):
        def score(query, key):
            return (scale * query @ key.mT).clamp(max=cap).triu(-window)

        register_score("own", lambda *_: score)
        return ScoreTrial("own", 16, 2, 160)

    original = sample().sample()
    edits = [{}, {"window": 9}, {"window": 64}, {"cap": 5}, {"scale": 0.26}]
    assert [sample(**edit).matches(original) for edit in edits] == [True, False, False, False, False]


@pytest.mark.slow
def test_a_score_may_have_a_scalar_parameter_and_a_buffer_in_bfloat16(train):
    exec(PLUGIN.replace("5 + torch.rand(heads, 1, 1)", "torch.tensor(5.0)"), {})
    assert train("--steps=2", "--set=score=cosine").status == 0
    assert zhuyi.load("model", precision="bfloat16").score([("汤姆", "Tom")])[0] < 0


@pytest.mark.slow
def test_training_tries_a_score_first(train):
    register_score("own", lambda *_: with_distance(lambda *_: 0))
    assert "would generate wrongly" in train("--steps=1", "--set=score=own").refusal


def test_a_saved_request_cannot_name_a_plugin(cli):
    write("evil.py", "open('ran', 'w')")
    request = {"format_version": 2, "task": "translate", "files": ["a.tsv"], "options": {"plugin": ["evil.py"]}}
    path = zhuyi.storage.folder.ModelFolder(Path("model")).request
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(request))
    assert "plugin" in cli("resume", "model").refusal and not Path("ran").exists()


@pytest.mark.parametrize(
    "code, message",
    [
        (None, "there is none at own.py"),
        ("\n1 / 0", "own.py, line 3: ZeroDivisionError"),
        ("register_score('dot', print)", "zhuyi's own names"),
        ("register_score('My Score', print)", "lower-case letters"),
    ],
)
def test_a_wrong_plugin_gets_a_clear_error(cli, code, message):
    if code:
        Path("own.py").write_text(f"from zhuyi.attention import register_score\n{code}")
    assert message in cli("translate", "model", "Tom", "--plugin=own.py").refusal


def test_a_wrong_score_gets_a_clear_error():
    register_score("no_factory", lambda query, key: query @ key.mT)
    register_score("flipped", lambda *_: lambda query, key: key @ query.mT)
    with pytest.raises(zhuyi.InputError, match=r"called as factory\(head_width, heads\)"):
        Attention(4, score="no_factory")
    with pytest.raises(zhuyi.InputError, match=r"it returned \[1, 1, 3, 2\]"):
        Attention(4, score="flipped")
