"""`translate`, `evaluate` and `score` on text as people have it."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

import zhuyi
from tests.support import spawn, write, write_pairs
from zhuyi.inference.flags import FLAGS, loops

TOM, CHASES = "汤姆追逐杰瑞", "Tom chases Jerry"
quietly = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")


def test_lines_keep_their_places(cli, trained):
    outcome = cli("translate", trained, stdin=f"\n{TOM}\r\n \t\n\n杰瑞追逐汤姆")
    assert outcome.lines == ["", CHASES, "", "", "Jerry chases Tom"] and not outcome.err
    assert cli("translate", trained).lines == []


@quietly
@given(st.lists(st.text(max_size=12) | st.sampled_from([TOM, "", "{a} 🙂。%s", "。。", "a\u2028b"]), max_size=4))
def test_any_lines_give_as_many_lines(model, lines):
    outputs = model.translate(lines, beam=1, max_tokens=6)
    assert len(outputs) == len(lines)
    for line, output in zip(lines, outputs, strict=True):
        assert len(f"{output}.".splitlines()) == len(f"{line}.".splitlines()) and (line.strip() or not output.strip())


def test_a_string_a_list_and_an_endless_iterator(model):
    assert model.translate(TOM) == CHASES and model.translate([TOM, ""]) == [CHASES, ""]
    assert next(model.translate(itertools.repeat(TOM), beam=1)) == CHASES
    with pytest.raises(zhuyi.InputError, match="Input 2 is not text"):
        model.translate([TOM, None])
    with pytest.raises(zhuyi.InputError, match="Did you mean 'beam'"):
        model.translate(TOM, beams=3)


def test_two_threads_equal_one_after_the_other(model, pairs):
    parts = [[chinese for chinese, _ in pairs[start:40:4]] for start in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.translate, parts)) == list(map(model.translate, parts))


def test_n_best_lists_agree_with_score(cli, trained, model):
    [record] = cli("translate", trained, TOM, "--n-best", 3, "--json").records
    assert [record] == model.translate([TOM], n_best=3) and len({best["text"] for best in record["n_best"]}) == 3
    files = write_pairs("a", [(TOM, record["text"]), ("", ""), (TOM, "Jerry chases Tom")])
    right, blank, wrong = cli("score", trained, *files).lines
    assert float(right) == pytest.approx(record["log_probability"], abs=1e-3)
    assert blank == "" and float(wrong) < float(right) - 2


@quietly
def test_sampling_follows_its_seed_and_differs_by_line(model):
    first, again, other = (model.translate([TOM] * 6, temperature=2, seed=seed) for seed in (1, 1, 2))
    assert first == again != other and len(set(first)) > 3


def test_bfloat16_translates(trained):
    assert zhuyi.load(trained, precision="bfloat16").translate(TOM) == CHASES


def test_a_bad_line_is_flagged_and_the_rest_done(cli, trained):
    outcome = cli("translate", trained, "--json", stdin=f"{TOM}\n".encode() + b"\xff" + f"{TOM}\n{TOM}\n".encode())
    assert [(r["text"], r["flags"]) for r in outcome.records] == [(CHASES, []), (CHASES, ["undecodable"]), (CHASES, [])]
    assert "Line 2 " in outcome.warnings


def test_a_caller_may_wait_for_each_answer_and_leave_early_in_any_locale(trained):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with spawn("translate", trained, env=environment) as process:
        for _ in range(2):
            print(TOM, file=process.stdin, flush=True)
            assert process.stdout.readline() == CHASES + "\n"
        process.stdout.close()
        print(TOM, file=process.stdin, flush=True)
        assert process.stderr.read() == "" and process.wait() == 0


def test_a_files_name_as_text_is_noticed(cli, trained):
    assert "use -i a.zh" in cli("translate", trained, write("a.zh", TOM)).warnings


def test_the_output_file_is_whole_or_as_it_was(cli, trained):
    source, out = write("a.zh", f"{TOM}\n"), write("a.en", "earlier")
    assert "an input too" in cli("translate", trained, "-i", source, "-o", "./a.zh").refusal
    assert (
        "an input too" in cli("translate", trained, "-i", source, "-o", trained / "zhuyi.json", "--overwrite").refusal
    )
    assert cli("translate", trained, "-i", source, "-o", out, "--limit", "line_chars=3").refusal
    assert out.read_text() == "earlier"
    assert cli("translate", trained, "-i", source, "-o", out).lines == []
    assert out.read_text() == CHASES + "\n" and sorted(Path().iterdir()) == [out, source]


@pytest.mark.parametrize("text", ["The cat sleeps in the garden.", "聰明的醫生會在圖書館觀察馬。", "Кошка спит."])
def test_text_unlike_the_training_data_is_flagged(cli, trained, text):
    assert "[unfamiliar]" in cli("translate", trained, text).warnings


def test_a_paragraph_is_split_and_joined(cli, trained):
    paragraph, both = f"{TOM}。杰瑞帮助玛丽。", f"{CHASES}. Jerry helps Mary."
    assert cli("translate", trained, paragraph).lines == [both]
    assert cli("translate", trained, paragraph, "--no-split").lines != [both]


def test_an_input_keeps_its_lines(model):
    assert model.translate(f"{TOM}\n{TOM}") == f"{CHASES}\n{CHASES}"


def test_numbers_and_lines_without_letters_are_not_lost(cli, trained):
    copied, numbered = cli("translate", trained, "--json", stdin=f"12345 --- ３\n{TOM}1987\n").records
    assert (copied["text"], copied["flags"]) == ("12345 --- 3", []) and "1987" in numbered["text"]


def test_pairs_with_an_empty_side_are_not_scored(model, pairs):
    with pytest.warns(zhuyi.InputWarning, match="1 pair with an empty reference"):
        assert model.evaluate([*pairs[:5], (TOM, "")]) == model.evaluate(pairs[:5])
    with pytest.warns(zhuyi.InputWarning, match="line 1 has an empty side"):
        assert model.score([(TOM, ""), ("", CHASES)]) == [None, None]


@pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
def test_each_flag_of_an_unscored_pair_has_a_message(model):
    records = model.score([(TOM, ""), (TOM * 20, CHASES)], details=True, limit={"tokens": 16})
    assert [record["flags"] for record in records] == [["empty_side"], ["too_long"]]
    assert {"empty_side", "too_long"} <= FLAGS.keys()


def test_a_python_caller_who_passes_a_file_name_is_told_to_open_it(model):
    with pytest.warns(zhuyi.InputWarning) as caught:
        model.translate(str(write("a.zh", TOM)))
    assert str(caught[0].message).endswith("is taken as text. For its lines, pass open(name).")


def test_a_line_past_the_context_goes_in_pieces(cli, trained):
    outcome = cli("translate", trained, "--no-split", "--beam", 1, stdin=f"{TOM}\n{TOM * 100}\n")
    assert "Line 2 is longer than the model can read" in outcome.warnings and len(outcome.lines) == 2


def test_outputs_that_are_cut_off_or_loop_are_flagged(cli, trained):
    assert "[length_limit]" in cli("translate", trained, TOM, "--max-tokens", 2).warnings
    assert loops("a man in a hat in a hat in a hat in a hat") and loops("我的的的的")
    assert not any(map(loops, ["No, no, no!", "10000000", "Wait......", "Mississippi"]))


def test_evaluate_agrees_with_sacrebleu(cli, trained, pairs):
    references = [english.replace("the", "a") for _, english in pairs[:60]]
    files = write_pairs("test", [(chinese, english) for (chinese, _), english in zip(pairs, references, strict=False)])
    outcome = cli("evaluate", trained, *files, "--json", "-o", "output")
    [scores], outputs = outcome.records, Path("output").read_text().splitlines()
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(outputs, [references]).score)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(outputs, [references]).score)
    assert 20 < scores["bleu"] < 80 and "case:mixed|eff:no|tok:13a" in scores["signature"] and not outcome.warnings
    [both] = cli("evaluate", trained, *files, "--reference", "output", "--json").records
    assert both["bleu"] == pytest.approx(100) and "nrefs:2" in both["signature"]


def test_test_pairs_that_were_trained_on_are_counted(model, pairs):
    with pytest.warns(zhuyi.InputWarning, match=r"[345] of the 10 pairs were in the training data"):
        model.evaluate(pairs[195:205])


@pytest.mark.slow
def test_chinese_output_has_no_added_spaces_and_its_own_bleu(cli, train, pairs):
    files = write_pairs("a", [pair[::-1] for pair in pairs[:300]], ("src", "tgt"))
    train("--steps", 120, "--set=width=32", "--set=target_vocabulary=1", files=files)
    assert " " not in cli("translate", "model", "Tom chases Jerry. Mary sings.").lines[0]
    assert "tok:zh" in cli("evaluate", "model", *files, "--beam", 1).out
    assert cli("info", "model", "--json").records[0]["scores"]["bleu"] > 3  # Whole sentences as words would give 0.


def test_cells_pasted_with_a_tab_are_each_translated(model):
    assert model.translate("汤姆追逐杰瑞\t玛丽唱歌") == "\t".join(model.translate(["汤姆追逐杰瑞", "玛丽唱歌"]))


def test_a_workbook_is_never_taken_for_text(cli, trained):
    assert "Save the column" in cli("translate", trained, "-i", "a.xlsx").refusal
    assert "would not open" in cli("translate", trained, "猫", "-o", "a.xlsx").refusal


def test_no_value_of_a_repeated_option_is_dropped_in_silence(cli, trained):
    first, last = write("a.zh", "汤姆追逐杰瑞\n"), write("b.zh", "玛丽唱歌\n")
    alone = cli("translate", trained, "-i", last, "--limit=beam=9", "--limit=tokens=99", "--no-split", "--no-split")
    twice = cli("translate", trained, "-i", first, "-i", last)
    assert (twice.out, alone.err) == (alone.out, "") and "-i takes one value, and is given 2 times" in twice.err
    assert "--sheet takes one value" in cli("evaluate", trained, "a.xlsx", "--sheet=a", "--sheet", "b").err
