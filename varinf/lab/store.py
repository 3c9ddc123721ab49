"""The folder of an experiment. Every file is written whole, so any moment is safe to stop at.

experiment.json       the format version, the config, and the versions that made the runs
references/N.json     what is known of instance N's ln Z and marginals
runs/N.json           row N of the table, with its trace
"""

import json
import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from varinf._base.errors import InputError
from varinf.formats.text import read_text, write_text
from varinf.lab.config import Experiment
from varinf.lab.truth import Truth

FORMAT = 1
_PACKAGES = ("varinf", "jax", "jaxlib", "numpy", "scipy", "optax")


@dataclass(frozen=True)
class Store:
    """Reads and writes one such folder."""

    folder: Path

    @classmethod
    def begin(cls, out: Path, experiment: Experiment) -> "Store":
        """The experiment's own folder under `out`, made or taken up again."""
        store = cls(out / f"{experiment.name}-{experiment.identity[:12]}")
        try:
            for part in ("references", "runs"):
                (store.folder / part).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{store.folder}: cannot be made: {error.strerror}") from None
        path = store.folder / "experiment.json"
        manifest: dict[str, Any] = (
            store.manifest() if path.exists() else {"format": FORMAT, "versions": []}
        )
        versions = {name: version(name) for name in _PACKAGES}
        versions["python"] = platform.python_version()
        if versions not in manifest["versions"] and len(store.finished()) < experiment.size:
            manifest["versions"].append(versions)
        manifest.update(name=experiment.name, runs=experiment.size, config=experiment.config)
        write_text(path, [json.dumps(manifest, indent=1)])
        return store

    def manifest(self) -> dict[str, Any]:
        path = self.folder / "experiment.json"
        manifest = _read(path)
        found = manifest.get("format")
        if found != FORMAT:
            raise InputError(f"{path}: format {found} needs a later varinf; this reads {FORMAT}")
        return manifest

    def finished(self) -> set[int]:
        return set(self._paths("runs"))

    def runs(self) -> dict[int, dict[str, Any]]:
        return {index: _read(path) for index, path in sorted(self._paths("runs").items())}

    def truths(self) -> dict[int, Truth]:
        return {index: Truth(**_read(path)) for index, path in self._paths("references").items()}

    def save_run(self, index: int, record: dict[str, Any]) -> None:
        write_text(self.folder / "runs" / f"{index}.json", [json.dumps(record)])

    def save_truth(self, index: int, truth: Truth) -> None:
        text = json.dumps(truth._asdict(), default=lambda array: array.tolist())
        write_text(self.folder / "references" / f"{index}.json", [text])

    def _paths(self, part: str) -> dict[int, Path]:
        paths = (self.folder / part).glob("*.json")
        return {int(path.stem): path for path in paths if path.stem.isdecimal()}


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (json.JSONDecodeError, TypeError) as error:
        raise InputError(f"{path}: damaged ({error}); delete it to have it made again") from None
