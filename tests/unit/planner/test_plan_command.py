"""`tensorheap plan` on CSV files, and its outputs."""

import os
from xml.etree import ElementTree

import pytest
from bench.planner import instances
from unit.planner.planning import plan, refusal, run_plan

TRAP = "id,lower,upper,size\nin,0,1,100\na,0,2,60\nb,1,3,60\nout,2,3,100\n"


@pytest.fixture
def trap(tmp_path):
    (tmp_path / "trap.csv").write_text(TRAP)
    return tmp_path / "trap.csv"


def test_the_report_has_the_sizes_and_the_peak():
    assert run_plan("-", input=TRAP).stdout.splitlines()[:6] == [
        "-: 4 buffers",
        "arena        160 bytes, optimal",
        "lower bound  160 bytes",
        "greedy       220 bytes, as TFLite Micro plans: 37.5% more",
        "",
        "The peak is at time 0, with 2 buffers live:",
    ]


def test_budgets_and_capacities(trap):
    assert (plan(trap, "--steps", 0)["arena_bytes"], plan(trap, "--steps", 0)["optimal"]) == (
        220,
        False,
    )
    assert plan(trap, "--time-limit", 60)["optimal"]
    assert plan(trap, "--capacity", "1K")["arena_bytes"] == 220
    assert plan(trap, "--capacity", 160)["arena_bytes"] == 160
    assert "needed at least 160 bytes, only 159 available" in refusal(trap, "--capacity", 159)


def test_a_written_plan_is_read_back_as_fixed_offsets(trap, tmp_path):
    first = plan(trap, "-o", tmp_path / "out.csv")
    assert plan(tmp_path / "out.csv", "--steps", 0)["buffers"] == first["buffers"]


def test_names_stay_text_in_the_drawing_and_the_terminal(tmp_path):
    (tmp_path / "odd.csv").write_bytes(TRAP.encode() + b"<b>&\x1b[2J\xff\xef\xbf\xbf,0,3,40\n")
    done = run_plan(tmp_path / "odd.csv", "--svg", tmp_path / "plan.svg")
    assert "<b>&" in done.stdout
    assert "\x1b" not in done.stdout
    groups = ElementTree.parse(tmp_path / "plan.svg").findall("{*}g")
    assert groups[-1].find("{*}title").text.startswith("<b>&")
    boxes = [group.find("{*}rect").attrib for group in groups]
    assert [float(box["height"]) for box in boxes] == [300, 180, 180, 300, 120]
    assert float(boxes[0]["x"]) < float(boxes[2]["x"]) < float(boxes[3]["x"])


def test_mistakes_are_named_and_lose_nothing(trap, tmp_path):
    assert "there is no file" in refusal(tmp_path / "missing.csv")
    assert "Is a directory" in refusal(tmp_path)
    assert "the file is empty" in refusal(os.devnull)
    assert "needs a model" in refusal(trap, "--in-place")
    assert "would overwrite" in refusal(trap, "--svg", trap)
    assert "cannot make" in refusal(trap, "-o", tmp_path / "out.tflite")
    assert "cannot write" in refusal(trap, "-o", tmp_path / "no" / "out.csv")
    assert "only 1 available" in refusal(trap, "-o", trap, "--capacity", 1)
    assert [file.read_text() for file in tmp_path.iterdir()] == [TRAP]


@pytest.mark.parametrize("seed", range(3))
def test_problems_that_were_cut_from_a_layout_fit_it_again(tmp_path, seed):
    path = instances.write_csv(instances.bricks(seed), tmp_path / "bricks.csv")
    result = plan(path, "--capacity", instances.CAPACITY)
    assert result["arena_bytes"] <= instances.CAPACITY < result["greedy_bytes"]


def test_a_problem_too_large_to_search_still_beats_greedy(tmp_path):
    path = instances.write_csv(instances.scattered(1, 20_000, 200), tmp_path / "large.csv")
    result = plan(path, "--steps", 30_000_000)
    assert result["arena_bytes"] < result["greedy_bytes"]
