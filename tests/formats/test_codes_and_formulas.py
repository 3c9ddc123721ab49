"""DIMACS CNF and alist files."""

import itertools
import json

import numpy as np
import pytest
from oracle import DATA, some_slow

import varinf as vi
from varinf.cli import main

HAMMING = (DATA / "cases/hamming.alist").read_text()


def read(tmp_path, text, suffix="cnf"):
    (path := tmp_path / f"m.{suffix}").write_bytes(text.encode())
    return vi.read(path)


@pytest.mark.parametrize("seed", range(5))
def test_random_formulas_against_enumeration(tmp_path, seed):
    rng = np.random.default_rng(seed)
    lengths = [1, 2, 3, 3, 3, 4, 5, 12]
    clauses = [rng.integers(1, 10, length) * rng.choice([-1, 1], length) for length in lengths]
    clauses.append(np.arange(1, 10))
    weights = rng.random((9, 2))
    lines = [f"p cnf 9 {len(clauses)}", *(" ".join(map(str, [*own, 0])) for own in clauses)]
    for v, (false, true) in enumerate(weights, 1):
        lines += [f"c p weight {v} {true} 0", f"c p weight -{v} {false} 0"]
    total = sum(
        weights[range(9), x].prod()
        for x in itertools.product(range(2), repeat=9)
        if all(any(x[abs(literal) - 1] == (literal > 0) for literal in own) for own in clauses)
    )
    assert np.exp(vi.exact(read(tmp_path, "\n".join(lines))).log_z) == pytest.approx(total)


def test_a_formula_keeps_its_numbers_as_names():
    model = vi.read(DATA / "cases/weighted.cnf")
    assert list(model.variables) == [1, 2, 3, 4]
    result = vi.exact(model)
    assert np.exp(result.log_z) == pytest.approx(2 + 0.3 / 4)
    assert result.marginals[4].tolist() == [1, 0]
    assert np.exp(vi.exact(model.observe({1: False})).log_z) == pytest.approx(1.4)
    assert np.exp(vi.exact(model.with_unary(np.zeros((4, 2)))).log_z) == pytest.approx(3)


@pytest.mark.parametrize(
    ("text", "z"),
    [
        ("\ufeffc é\r\n\r\n p  cnf\t2 1 \r\n1 2 0\r\n%\r\n0\r\n", 3),
        ("p cnf 3 1\n1 2", 6),
        ("p cnf 0 0", 1),
        ("p cnf 1 1\n0", 0),
        ("p cnf 1 2\n1 0 -1 0", 0),
        ("p cnf 2 1\nw 1 0.25\nw 2 -1\n1 2 0", 1.25),
        ("p cnf 2 1\nw 1 0.25\nw -1 3\n1 2 0", 3.5),
        ("c weights 1 2 3 4\nc weights are fun\np cnf 2 1\n1 2 0", 13),
        ("p cnf 1 0\nc p weight 1 1e-400/1e-401 0\nc p weight -1 0 0", 10),
    ],
)
def test_dialects(tmp_path, text, z):
    assert np.exp(vi.exact(read(tmp_path, text)).log_z) == pytest.approx(z)


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("cnf", "c\n1 2 0", "line 2: expected the line `p cnf"),
        ("cnf", "p wcnf 2 1\n5 1 2 0", "line 1: expected the line `p cnf"),
        ("cnf", "c\np cnf 2 1\n1 3 0", "line 3: a literal"),
        ("cnf", "p cnf 2 2\n1 2 0", "2 clauses are declared"),
        ("cnf", "p cnf 2 0\nc p weight 1 0.3 0", "line 2: variable 1 lacks a weight"),
        ("cnf", "p cnf 2 0\nw 1 0.3", "variable 2 lacks a weight"),
        ("cnf", "p cnf 2 0\nc p weight 1 -2 0", "not negative"),
        ("cnf", "p cnf 2 0\nc p show 1 0", "projected"),
        ("alist", HAMMING.replace("4 5 6 7", "1 5 6 7"), "line 8: bit 4 and check 3"),
        ("alist", HAMMING.replace("4 5 6 7", "4 5 6 8"), "line 14: an index"),
        ("alist", HAMMING.replace("4 5 6 7", ""), "indices follow"),
    ],
)
def test_refusals(tmp_path, suffix, text, message):
    with pytest.raises(vi.InputError, match=message):
        read(tmp_path, text, suffix)


@pytest.mark.parametrize("text", [HAMMING, HAMMING.replace(" 0", "")])
def test_the_hamming_code_with_and_without_padding(tmp_path, text):
    code = read(tmp_path, text, "alist")
    words = np.array(list(itertools.product(range(2), repeat=7)))
    syndromes = np.bitwise_xor.reduce(words * np.arange(1, 8), axis=1)
    np.testing.assert_array_equal(code.log_weight(words) == 0, syndromes == 0)
    vi.write(code, tmp_path / "code.uai")
    assert np.exp(vi.exact(vi.read(tmp_path / "code.uai")).log_z) == pytest.approx(16)


@pytest.mark.parametrize("command", some_slow(["info", "solve"]))
def test_the_command_on_a_clause_too_wide_for_a_table(tmp_path, capsys, command):
    (path := tmp_path / "wide.cnf").write_text(f"p cnf 70 1\n{' '.join(map(str, range(1, 71)))} 0")
    assert main([command, str(path), "--json"]) == 0
    fields = json.loads(capsys.readouterr().out)
    assert fields.get("largest_scope") == 70 or fields["log_z"] == pytest.approx(70 * np.log(2))
