"""One rule names a state, wherever the evidence comes from."""

import io
from argparse import Namespace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

import varinf as vi
from varinf.cli import inputs
from varinf.formats import read_rows

REFUSED = None
MEANINGS = [  # The states, a value, and the index of the state that it names.
    (["TRUE", "FALSE"], True, 0),
    (["TRUE", "FALSE"], False, 1),
    (["no", "maybe", "Yes"], True, 2),
    ([True, False], False, 1),
    ([True, False], 1, 0),
    (2, True, 1),
    (["0", "1"], False, 0),
    (3, True, REFUSED),
    (["low", "high"], True, REFUSED),
    ([1, 2], True, REFUSED),
    ([1, 0], True, REFUSED),
    (["yes", "true", "no"], True, 1),
    (["1", "2", "3"], 1, 0),
    (["1", "2", "3"], 3.0, 2),
    ([1, 2, 3], 0, REFUSED),
    (["1", "2", "more"], 0, REFUSED),
    (["0.5", "1.0", "-2"], 1, 1),
    (["0.5", "1.0", "-2"], -2, 2),
    ([0.1, 0.2], 0.2, 1),
    ([0.1, 0.2], 1, REFUSED),
    (["01", "1.0"], 1, REFUSED),
    (3, 2.0, 2),
    (3, 1.5, REFUSED),
    (3, -1, REFUSED),
    (3, np.inf, REFUSED),
    (["low", "high"], "HIGH", 1),
    (["low", "high"], "1", REFUSED),
    (["ab", "AB"], "AB", 1),
    (["ab", "AB"], "Ab", REFUSED),
]


def model_of(states):
    return vi.Model({"a": states}, [])


def observed(model, evidence):
    return model.observe(evidence).structure.observed[0]


def batched(model, rows):
    """The state observed in each row, or -1."""
    marginals = vi.exact_batch(model, rows).marginals["a"]
    return np.where(marginals.max(1) == 1, marginals.argmax(1), -1).tolist()


@pytest.mark.parametrize(("states", "value", "index"), MEANINGS)
def test_every_way_in_gives_a_value_the_same_meaning(tmp_path, monkeypatch, states, value, index):
    model = model_of(states)
    (tmp_path / "rows.csv").write_text(f"a\n{value}\n")
    monkeypatch.setattr(vi, "read", lambda *_: model)
    options = Namespace(model="m.bif", evidence=None, observe=[f"a={value}"], likelihood=[])
    ways = [
        lambda: observed(model, {"a": value}),
        lambda: observed(model, {"a": np.array(value)}),
        lambda: observed(model, {"a": np.array(value)[()]}),
        lambda: observed(model, pd.Series({"a": value})),
        lambda: batched(model, [{"a": value}])[0],
        lambda: batched(model, [pd.Series({"a": value})])[0],
        lambda: batched(model, {"a": np.array([value])})[0],
        lambda: batched(model, pd.DataFrame({"a": [value, None]}))[0],
        lambda: batched(model, pd.DataFrame({"a": pd.array([value, None])}))[0],
        lambda: batched(model, pd.DataFrame({"a": [value]}, dtype="category"))[0],
        lambda: read_rows(tmp_path / "rows.csv", model)[0, 0],
        lambda: inputs.load(options).structure.observed[0],
    ]
    for way in ways:
        if index is REFUSED:
            with pytest.raises(vi.InputError, match="variable a"):
                way()
        else:
            assert way() == index


def test_a_number_is_an_index_where_no_label_is_a_number():
    assert batched(model_of(["0_5", "5_12"]), {"a": [1, 0.0, np.int8(1)]}) == [1, 0, 1]
    assert observed(model_of(["low", "high"]), {"a": jnp.array(1)}) == 1


def test_a_boolean_and_the_number_that_equals_it_stay_apart_in_one_column():
    assert batched(model_of(["yes", "no"]), {"a": [1, True, 0, False, 1.0]}) == [1, 0, 0, 1, 1]


def test_a_data_frame_read_from_a_file_is_not_inverted():
    frame = pd.read_csv(io.StringIO("a\nTRUE\nNA\nFALSE\n"))
    assert batched(model_of(["TRUE", "FALSE"]), frame) == [0, -1, 1]


@pytest.mark.parametrize("missing", [None, np.nan, np.float32("nan"), pd.NA, pd.NaT])
def test_a_missing_value_observes_nothing(missing):
    model = model_of(["low", "high"])
    assert model.observe({"a": missing}).evidence == {}
    assert batched(model, {"a": [missing, "high"]}) == [-1, 1]


def test_a_label_that_pandas_reads_as_nan_is_not_taken_for_a_missing_value():
    model = model_of(["None", "Mild"])
    frame = pd.read_csv(io.StringIO("a\nNone\nMild\n"))
    with pytest.raises(vi.InputError, match="pandas reads as NaN"):
        vi.exact_batch(model, frame)
    with pytest.raises(vi.InputError, match="pandas reads as NaN"):
        model.observe(frame.iloc[0])
    assert batched(model, {"a": ["None", np.nan]}) == [0, -1]
    assert batched(model, [{"a": None}, {}]) == [-1, -1]


def test_an_absent_key_is_not_the_label_none():
    assert batched(model_of([None, "x"]), [{"a": None}, {}]) == [0, -1]


def test_a_tuple_is_a_label_where_labels_are_tuples_and_else_likelihoods():
    model = model_of([(0, 1), (1, 0)])
    assert observed(model, {"a": (0, 1)}) == 0
    assert batched(model, {"a": [(1, 0), (0, 1)]}) == [1, 0]
    with pytest.raises(vi.InputError, match="no state"):
        model.observe({"a": (1, 1)})
    for soft in (model.observe({"a": [1, 3]}), model_of(2).observe({"a": (1, 3)})):
        np.testing.assert_allclose(vi.exact(soft).marginals["a"], [0.25, 0.75])


def test_likelihoods_that_name_their_states_are_matched_by_name():
    model = model_of(["yes", "no"])
    by_name = {"no": 3, "yes": 1}
    by_boolean = pd.Series({False: 3, True: 1})
    for likelihoods in (by_name, pd.Series(by_name), by_boolean, pd.Series([1, 3])):
        marginal = vi.exact(model.observe({"a": likelihoods})).marginals["a"]
        np.testing.assert_allclose(marginal, [0.25, 0.75])
    with pytest.raises(vi.InputError, match="each of its states"):
        model.observe({"a": {"no": 1, False: 2}})


LABELS = st.one_of(
    st.sampled_from([None, True, False, "True", "yes", "YES", "1", "1.0", "01", "None", "", b"1"]),
    st.sampled_from([np.nan, np.float32(0.1), np.str_("no"), np.datetime64("2020-01-01")]),
    st.sampled_from([range(2), frozenset({1})]),
    st.integers(-1, 3),
    st.floats(0, 2),
    st.tuples(st.integers(0, 1), st.integers(0, 1)),
)


@given(st.lists(LABELS, min_size=2, max_size=5, unique=True))
def test_a_models_own_evidence_reads_back(labels):
    model = model_of(labels)
    for index, label in enumerate(labels):
        once = model.observe({"a": label})
        assert once.structure.observed[0] == index
        assert observed(model, once.evidence) == index


def test_masked_indices_are_missing():
    assert batched(model_of(2), np.ma.array([[1], [0]], np.uint8, mask=[[0], [1]])) == [1, -1]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ({"a": "01"}, "column a must be a list"),
        (pd.Series({"a": 1}), "column a must be a list"),
        (pd.DataFrame([[0, 1]], columns=["a", "a"]), "twice"),
        ([[0], [1]], "must map names"),
        ([{"a": 0}, {"a": [0.5, 0.5]}], "row 1: .*no state"),
        (np.array([[True]]), "integers"),
    ],
)
def test_rows_of_the_wrong_form_are_refused(rows, words):
    with pytest.raises(vi.InputError, match=words):
        vi.exact_batch(model_of(2), rows)
