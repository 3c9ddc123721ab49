"""A user's own functionals, written here with no change to the package."""

import inspect

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import VALUES, assert_same_marginals

import varinf as vi
from varinf.functionals import Functional, RegionFunctional, Wrapper

MODEL = vi.examples.misconception()


class Independent(vi.functionals.Functional):
    """Naive mean field on a binary pairwise model, written on the abstract interface."""

    def __init__(self, model):
        singles = vi.MeanField(model)  # Only for its regions: one for each variable.
        self.layout = singles.layout
        self.operator = singles.operator
        self.live = singles.live
        self.counts = singles.counts
        self.constant = singles.constant
        position = list(model.variables).index
        self.edges = np.array([list(map(position, scope)) for scope, _ in model.factors])
        self.tables = np.stack([table for _, table in model.factors])

    def energy(self, beliefs):
        first, second = beliefs.clusters.reshape(-1, 2)[self.edges.T]
        return jnp.einsum("ex,ey,exy->", first, second, self.tables)

    def entropy(self, beliefs):
        return self.operator.clusters.entropies(beliefs.clusters).sum()


def test_a_new_functional_runs_under_solve_and_compare():
    run = vi.solve(Independent(MODEL))
    assert (run.status, run.kind, run.functional) == ("converged", "estimate", "Independent")
    optima = VALUES["small"]["misconception"]["mean_field_local_optima_200_starts"]
    assert min(abs(run.log_z - optimum) for optimum in optima) < 1e-7
    (row,) = vi.compare({"own": run}, vi.exact(MODEL)).rows
    assert row.marginal_error > 0.01


def test_a_new_functional_runs_under_a_config(tmp_path):
    imports = "import jax.numpy as jnp\nimport numpy as np\nimport varinf as vi\n"
    (tmp_path / "mine.py").write_text(imports + inspect.getsource(Independent))
    (tmp_path / "study.toml").write_text(
        'models = ["misconception"]\nfunctionals = ["mine:Independent"]\n'
    )
    table = vi.lab.run(tmp_path / "study.toml", tmp_path, report=False).table
    assert table["status"].tolist() == ["converged"]
    assert table["log_z"][0] == pytest.approx(vi.solve(Independent(MODEL)).log_z)


def test_a_subclass_that_changes_f_loses_its_messages_and_its_label():
    class Cooled(vi.FactoredEnergy):
        def entropy(self, beliefs):
            return super().entropy(beliefs) / 2

    with pytest.raises(vi.InputError, match="closed form"):
        vi.solve(Cooled(MODEL), vi.FixedPoint())
    run = vi.solve(Cooled(MODEL), vi.Newton(), start=vi.solve(vi.FactoredEnergy(MODEL)))
    squared = vi.Model(dict.fromkeys(MODEL.variables, 2), [(s, 2 * t) for s, t in MODEL.factors])
    assert (run.status, run.kind) == ("converged", "estimate")
    assert run.log_z == pytest.approx(vi.exact(squared).log_z / 2)


def test_the_families_are_classes():
    assert isinstance(vi.Bethe(MODEL), vi.Bethe) and not isinstance(vi.Kikuchi(MODEL), vi.Bethe)
    assert isinstance(vi.Bethe(MODEL).plus(jnp.sum), Wrapper)
    with pytest.raises(TypeError, match="abstract"):
        Functional()


def test_any_region_graph_with_its_own_counting_numbers():
    model = vi.examples.spin_glass(3, 0.7)
    squares = dict.fromkeys(map(tuple, vi.examples.plaquettes(3)), 1)
    overlaps = {(1, 4): -1, (3, 4): -1, (4, 5): -1, (4, 7): -1, (4,): 1}
    own, kikuchi = (
        vi.solve(f) for f in (RegionFunctional(model, squares, overlaps), vi.Kikuchi(model))
    )
    assert own.converged and own.log_z == pytest.approx(kikuchi.log_z, abs=1e-9)
    assert_same_marginals(own.marginals, kikuchi.marginals, 1e-7)


@pytest.mark.parametrize(
    ("clusters", "sepsets", "links", "cause"),
    [
        ({"ABC": 1}, {}, None, "variable D"),
        ({"ABC": 1, "ACD": 1}, {"BD": -1}, None, "no cluster holds it"),
        ({"ABC": 1, "ACD": 1}, {"AB": -1}, [(1, 0)], "link"),
        ({"ABC": 1, "ACD": 0}, {"AC": -1}, None, "positive"),
    ],
)
def test_a_wrong_region_graph_is_refused(clusters, sepsets, links, cause):
    with pytest.raises(vi.InputError, match=cause):
        RegionFunctional(MODEL, clusters, sepsets, links)


def test_beliefs_of_other_regions_are_refused():
    with pytest.raises(vi.InputError, match="other regions"):
        vi.value(vi.Bethe(MODEL), vi.Beliefs(np.ones(16), np.ones(1)))
