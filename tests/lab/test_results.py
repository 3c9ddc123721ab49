"""Summaries, figures and tables, from stored runs whose figures are chosen by hand."""

import csv
import itertools
import json

import numpy as np
import pytest

import varinf as vi
from varinf.lab import figures, profiles

# The work of each solver at each coupling; None for a run that did not converge. The couplings
# differ in their 14th digit, and each solver wins at one of them.
WORK = {
    (1.0, 0.1): [10, 10, 10],
    (1.0, 0.9): [20, 20, 40],
    (1.0000000000001, 0.1): [900, None, None],
    (1.0000000000001, 0.9): [300, 300, 300],
}


def stored(folder, records):
    (folder / "runs").mkdir()
    manifest = {"format": 1, "name": "x", "runs": len(records), "config": {}, "versions": []}
    (folder / "experiment.json").write_text(json.dumps(manifest))
    for index, record in enumerate(records):
        (folder / f"runs/{index}.json").write_text(json.dumps(record))
    return vi.lab.load(folder)


def records(label="glass"):
    return [
        {
            "model": label,
            "model.coupling": coupling,
            "seed": seed,
            "functional": "bethe",
            "solver": "bp",
            "solver.damping": damping,
            "converged": work is not None,
            "work": work or 1000,
            "seconds": 1.0,
            "log_z": 0.0,
            "log_z_error": 1 / (work or 1),
        }
        for (coupling, damping), works in WORK.items()
        for seed, work in enumerate(works)
    ]


def test_the_summary_pools_only_seeds(tmp_path):
    summary = stored(tmp_path, records()).summary()
    assert summary["model.coupling"].tolist() == [coupling for coupling, _ in WORK]
    assert summary["method"].tolist() == [f"bethe, bp damping={damping}" for _, damping in WORK]
    assert summary["work"].tolist() == [10, 20, 1000, 300]
    assert summary["converged"].tolist() == [3, 3, 1, 3]


def test_an_experiment_without_runs_has_an_empty_summary(tmp_path):
    results = stored(tmp_path, [])
    assert results.summary().empty and "0 of 0" in repr(results) and not results.figures()


def test_figures_pool_only_seeds_unless_they_say_so(tmp_path):
    pictures = stored(tmp_path, records()).figures()
    for name in ("convergence", "converged", "profiles", "cost", "against-solver-damping"):
        titles = [axes.get_title("left") for axes in pictures[name].figure.axes]
        assert list(filter(None, titles)) == ["glass coupling=1", "glass coupling=1.0000000000001"]
    shares = [bar.get_width() for axes in pictures["converged"].figure.axes for bar in axes.patches]
    assert shares == pytest.approx([1, 1, 1 / 3, 1])

    pooled = pictures["pooled-profile-work"]
    assert "Pooled" in pooled.figure.get_suptitle() and "6 problems" in pooled.figure.get_suptitle()
    ratios_by_hand = ([1, 1, 1, 3, np.inf, np.inf], [2, 2, 4, 1, 1, 1])
    for line, ratios in zip(pooled.figure.axes[0].lines, ratios_by_hand, strict=True):
        x, y = map(np.asarray, line.get_data())
        for factor in (1, 1.5, 2, 3, 5):
            assert y[x <= factor][-1] == pytest.approx(np.mean(np.less_equal(ratios, factor)))


def test_a_profile_leaves_out_problems_that_some_solver_has_yet_to_meet(tmp_path):
    frame = figures._named(stored(tmp_path, records()[:-2]))
    assert profiles.shared_problems(frame)["solver"].value_counts().tolist() == [4, 4]


@pytest.mark.parametrize("label", ["x\r=1+1", "x\n@a", "\r=1", "\t+1", 'a",=1', "x\r\n-1"])
def test_no_label_starts_a_row_or_a_formula(tmp_path, label):
    stored(tmp_path, [row | {f"model.{label}": label} for row in records(label)]).write_tables()
    with open(tmp_path / "table.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert len(rows) == 13 and rows[1][1].removeprefix("'") == label
    assert not any(cell.strip().startswith(tuple("=+@-")) for cell in itertools.chain(*rows))


def test_a_pooled_profile_has_a_panel_for_each_optimiser_and_a_line_for_each_rate(tmp_path):
    crossed = [row | {"solver.optimizer": name} for name in ("a", "b") for row in records()]
    results = stored(tmp_path, crossed)
    picture = profiles.pooled_profile(figures._named(results), "work", results.varied("solver"))
    for axes, name in zip(picture.figure.axes, "ab", strict=True):
        assert axes.get_title("left") == f"bp optimizer={name}"
        assert [line.get_label() for line in axes.lines] == [" 0.1 (4/6)", " 0.9 (6/6)"]


def test_a_figures_median_is_the_summarys_and_a_failed_run_is_the_worst():
    assert figures._quartiles(np.array([1.0, 3.0])).tolist() == [1.5, 2, 2.5]
    assert figures._quartiles(np.array([1.0, 3.0, np.nan])).tolist() == [2, 3, np.inf]
