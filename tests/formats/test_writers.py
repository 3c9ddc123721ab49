import numpy as np
import pytest
from hypothesis import given, strategies as st
from oracle import Enumeration, random_model, seeds

import varinf as vi


@given(
    seeds, st.sampled_from(["m.uai", "m.fg", "m.uai.gz"]), st.booleans(), st.sampled_from([1, 2000])
)
def test_a_written_model_reads_back_as_the_same_distribution(
    tmp_path_factory, seed, name, apart, scale
):
    model, folder = random_model(seed, scale=scale), tmp_path_factory.getbasetemp()
    evidence = folder / "m.evid" if apart else None
    vi.write(model, folder / name, evidence)
    np.testing.assert_allclose(
        Enumeration(vi.read(folder / name, evidence)).logs, Enumeration(model).logs, atol=1e-11
    )


def test_the_written_text(tmp_path):
    model = vi.Model.from_potentials({7: 2, 3: 2}, [([7, 3], [[1, 0], [1, 1]])])
    vi.write(model, tmp_path / "m.uai")
    vi.write(model, tmp_path / "m.fg")
    assert (tmp_path / "m.uai").read_text() == "MARKOV\n2\n2 2\n1\n2 0 1\n\n4\n1.0 0.0 1.0 1.0\n"
    assert (tmp_path / "m.fg").read_text() == "1\n\n2\n7 3\n2 2\n3\n0 1.0\n1 1.0\n3 1.0\n"


def test_a_failed_write_leaves_nothing(tmp_path):
    (tmp_path / "m.uai").mkdir()
    with pytest.raises(vi.InputError, match="cannot be written"):
        vi.write(vi.examples.asia(), tmp_path / "m.uai")
    assert [path.name for path in tmp_path.iterdir()] == ["m.uai"]
