import numpy as np
import pytest
from oracle import VALUES

import varinf as vi


@pytest.fixture(scope="module")
def comparison():
    model = vi.examples.misconception()
    run = vi.solve(vi.Bethe(model), vi.FixedPoint(), trace=True)
    return vi.compare({r"_$\oops$ <b>": run}, vi.exact(model), vi.bounds(model, max_cluster=3))


def test_the_errors_are_the_oracles(comparison):
    expected, (row,) = VALUES["small"]["misconception"], comparison.rows
    assert row.log_z_error == pytest.approx(expected["lnZ_bethe"] - expected["lnZ"])
    assert row.marginal_error == pytest.approx(
        np.abs(np.subtract(expected["bp_node"], expected["exact_node"])).max()
    )
    assert row.inside is False and "outside the guaranteed interval" in str(comparison)


def test_names_stay_text_in_a_plot(comparison, tmp_path):
    comparison.plot(tmp_path / "runs.svg")
    assert r"_$\oops$ &lt;b&gt;" in (tmp_path / "runs.svg").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["runs.svg"]


def test_results_of_different_models_are_refused(comparison):
    with pytest.raises(vi.InputError, match="one model"):
        vi.compare(comparison.runs, vi.exact(vi.examples.asia()))
