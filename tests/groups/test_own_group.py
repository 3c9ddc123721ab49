"""A new kind of cluster group, in this one file, under `solve`, `compare` and a config."""

import shutil

import jax
import numpy as np
import pytest

import varinf as vi


class RankOne(vi.groups.ClusterGroup):
    """ψ(x, y) = 1 + exp(u[x] + u[y]). It has nothing but `send`."""

    def __init__(self, edges, u):
        super().__init__(edges)
        self.u = u

    def send(self, domain, incoming):
        u = domain.from_logs(self.u)[None]

        def through(message):
            weighted = domain.total(domain.times(u, message))[:, None]
            return domain.plus(domain.total(message)[:, None], domain.times(u, weighted))

        return through(incoming[1]), through(incoming[0])


class RankOneWithTables(RankOne):
    def dense(self):
        table = np.logaddexp(0, self.u[:, None] + self.u[None])
        return np.broadcast_to(table, (self.count, *self.shape))


def star(kind=RankOne, scale=1.0, seed=0):
    unary = np.random.default_rng(seed).normal(size=(4, 3))
    unary[1, 0] = -np.inf
    group = kind([[0, 1], [0, 2], [3, 0]], scale * np.array([0.5, -1.0, 1.0]))
    return vi.Model.from_groups(unary, [group]).observe({3: 2})


def send_only(seed):
    return star(seed=seed)


@pytest.mark.parametrize("scale", [1.0, 700.0])
def test_solve_and_compare(scale):
    model = star(scale=scale)
    run = vi.solve(vi.Bethe(model))
    (row,) = vi.compare({"own": run}, vi.exact(star(RankOneWithTables, scale))).rows
    assert row.kind == "exact" and abs(row.log_z_error) < 1e-9 and row.marginal_error < 1e-9
    assert [leaf.shape for leaf in jax.tree.leaves(model)] == [(4, 3), (3,)]


def test_what_a_group_lacks_is_refused_by_name():
    run = vi.solve(vi.Bethe(star()))
    for needs_more in (
        lambda: run.cluster_beliefs,
        lambda: vi.exact(star()),
        lambda: vi.MeanField(star()),
        lambda: vi.solve(vi.TreeReweighted(star())),
    ):
        with pytest.raises(vi.InputError, match="RankOne group"):
            needs_more()


@pytest.mark.slow
def test_the_double_loop_and_derivatives_need_only_send(x64):
    truth = vi.exact(star(RankOneWithTables))
    assert vi.solve(vi.Bethe(star()), vi.DoubleLoop()).log_z == pytest.approx(truth.log_z)
    slope = jax.jit(jax.grad(lambda model: vi.solve(vi.Bethe(model)).log_z))(star())
    np.testing.assert_allclose(slope.tables[0].ravel(), truth.marginals.flat, atol=1e-9)


def test_a_config(tmp_path):
    shutil.copy(__file__, tmp_path / "own.py")
    config = tmp_path / "study.toml"
    config.write_text('models = ["own:send_only"]\nfunctionals = ["bethe"]\nsolvers = ["auto"]')
    (row,) = vi.lab.run(config, tmp_path / "results", report=False).table.itertuples()
    assert row.log_z == pytest.approx(vi.exact(star(RankOneWithTables)).log_z)
