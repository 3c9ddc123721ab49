"""A config runs the code that it names, as that code is now."""

import os
import pickle
import py_compile
import sys
from functools import partial
from types import ModuleType

import numpy as np
import pytest

import varinf as vi
from varinf.lab.config import read_config

# Seed 0 is what the config's check builds, so seed 1 runs code that the check never ran.
GENERATOR = """
import varinf as vi
{top}
def make(seed):
    if seed == 0:
        return vi.Model({{0: 1}}, [])
    {inside}
    return vi.Model({{0: N}}, [])
"""
ON_PATH = "import sys, pathlib; sys.path.insert(0, str(pathlib.Path(__file__).parent / 'lib'))"
# For each way to import: the top of gen.py, a line of its function, the file that holds N, others.
WAYS = {
    "sibling": ("from sizes import N", "", "sizes.py", {}),
    "in a function": ("", "from sizes import N", "sizes.py", {}),
    "indirect": ("", "from middle import N", "sizes.py", {"middle.py": "from sizes import *"}),
    "relative": ("", "from p import N", "p/s.py", {"p/__init__.py": "from .s import N"}),
    "namespace": ("", "from p.q import s; N = s.N", "p/q/s.py", {}),
    "computed": ("import importlib", "N = importlib.import_module('si' + 'z').N", "siz.py", {}),
    "added path": (ON_PATH, "from sizes import N", "lib/sizes.py", {}),
    "python path": ("", "from sizes import N", "../elsewhere/sizes.py", {}),
    "star": (
        "",
        "from middle import s; N = s.N",
        "p/s.py",
        {"middle.py": "from p import *", "p/__init__.py": "__all__ = ['s']"},
    ),
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def study(folder, files, use="gen:make"):
    config = f'models = ["{use}"]\nseeds = 2\nsolvers = []\nbounds = [{{ seconds = 0.1 }}]'
    write(folder, files | {"study.toml": config})
    return folder / "study.toml"


def states(experiment):
    """The size of the model that a worker builds, which this process stands in for."""
    job = partial(experiment.code.call, partial(experiment.models[0].model, 1))
    return len(pickle.loads(pickle.dumps(job))().states(0))


def edit_behind_bytecode(path, text):
    """Leave bytecode that Python takes for current: the source keeps its size and its time."""
    py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_of_any_imported_module_is_run_under_a_new_identity(tmp_path, monkeypatch, way):
    top, inside, holder, others = WAYS[way]
    folder = tmp_path / "study"
    folder.mkdir()
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    generator = GENERATOR.format(top=top, inside=inside)
    config = study(folder, {"gen.py": generator, holder: "N = 2", **others})
    first = read_config(config)
    assert read_config(config).identity == first.identity
    edit_behind_bytecode(folder / holder, "N = 5")
    second = read_config(config)
    assert second.identity != first.identity
    assert [states(first), states(second), states(first)] == [2, 5, 2]


def test_each_config_runs_the_module_beside_it_and_leaves_the_callers(tmp_path, monkeypatch):
    def generator(size):
        return {"gen.py": GENERATOR.format(top=f"N = {size}", inside="")}

    write(tmp_path, generator(9))
    monkeypatch.syspath_prepend(tmp_path)
    callers = __import__("gen")
    path = list(sys.path)
    try:
        experiments = [read_config(study(tmp_path / str(n), generator(n))) for n in (2, 5)]
        assert list(map(states, experiments)) == [2, 5]
        assert sys.modules["gen"] is callers and sys.path == path
    finally:
        del sys.modules["gen"]


def test_a_module_that_is_not_imported_does_not_count(tmp_path):
    config = study(tmp_path, {"gen.py": GENERATOR.format(top="N = 2", inside="")})
    before = read_config(config).identity
    write(tmp_path, {"analysis.py": "import gen", "random.py": "raise SystemExit"})
    assert read_config(config).identity == before


def test_a_data_file_counts_through_the_model_that_it_gives(tmp_path):
    code = (
        "import pathlib, varinf as vi\n"
        "make = lambda: vi.Model({0: int(pathlib.Path(__file__ + '.n').read_text())}, [])"
    )
    identities = {
        read_config(study(tmp_path, {"gen.py": code, "gen.py.n": size})).identity for size in "25"
    }
    assert len(identities) == 2


def test_a_function_of_a_notebook_counts_by_its_code(tmp_path, monkeypatch):
    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    experiments = []
    for size in (2, 5):
        exec(GENERATOR.format(top=f"N = {size}", inside=""), vars(notebook))
        experiments.append(read_config(study(tmp_path, {}, "__main__:make")))
    assert experiments[0].identity != experiments[1].identity
    assert list(map(states, experiments)) == [2, 5]


def test_a_reused_worker_makes_the_solver_anew(tmp_path):
    from varinf.lab.tasks import _solver

    for damping in (0.25, 0.75):
        code = f"import varinf as vi\nmake = lambda: vi.FixedPoint(damping={damping})"
        config = study(tmp_path, {"own.py": code}, "asia")
        (entry,) = read_config(config, {"solvers": ["own:make"]}).solvers
        assert _solver(entry).damping == damping


@pytest.mark.parametrize(
    ("files", "use", "words"),
    [
        ({"random.py": ""}, "random:make", "rename it"),
        (
            {"gen.py": GENERATOR.format(top="import json", inside=""), "json.py": ""},
            "gen:make",
            "rename it",
        ),
        (
            {
                "gen.py": "import itertools, varinf as vi\nsizes = itertools.count(1)\n"
                "make = lambda: vi.Model({0: next(sizes)}, [])"
            },
            "gen:make",
            "different models",
        ),
    ],
)
def test_ambiguous_code_is_refused(tmp_path, files, use, words):
    with pytest.raises(vi.InputError, match=words):
        read_config(study(tmp_path, files, use))


def test_a_new_worker_ignores_stale_bytecode(tmp_path):
    generator = GENERATOR.format(top="", inside="from sizes import N")
    config = study(tmp_path, {"gen.py": generator, "sizes.py": "N = 2"})
    edit_behind_bytecode(tmp_path / "sizes.py", "N = 5")
    table = vi.lab.run(config, tmp_path, report=False).table
    assert table["exact_log_z"].tolist() == pytest.approx(np.log([1, 1, 5, 5]))
