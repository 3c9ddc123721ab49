"""What all figures share: their style, their legend, and how they are saved and shown."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from varinf._base.errors import InputError
from varinf._base.output import replacing
from varinf.lab.text import printable

LOG_FLOOR = 1e-16
"""Where a logarithmic axis draws an error of zero: at float64's rounding error."""

_FORMATS = (".png", ".svg", ".pdf")
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "osD^v<>"
_SAVING: Any = {"svg.hashsalt": "varinf", "pdf.fonttype": 42}


@dataclass(frozen=True, eq=False)
class Picture:
    """A Matplotlib `figure` with its `caption`. It shows itself in a notebook."""

    figure: Figure
    caption: str = ""

    def save(self, path: str | PathLike[str]) -> None:
        """Write it as .png, .svg or .pdf."""
        check_figure_path(path)
        with replacing(path) as scratch, _saving():
            self.figure.savefig(scratch, dpi=110)

    def _repr_svg_(self) -> str:
        text = io.StringIO()
        with _saving():
            self.figure.savefig(text, format="svg", metadata={"Date": None})
        return text.getvalue()


@contextmanager
def _saving() -> Iterator[None]:
    with matplotlib.rc_context(_SAVING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def check_figure_path(path: str | PathLike[str]) -> None:
    """Refuse a path that no figure could be saved to, so that no work is wasted on it."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a figure's name must end in {', '.join(_FORMATS)}")
    if not Path(path).parent.is_dir():
        raise InputError(f"{path}: there is no folder {Path(path).parent}")


def literal(text: object, most: int = 70) -> str:
    """A user's text, which Matplotlib is never to read as a formula.

    A long name loses its middle, since its end holds the varied values that tell it apart.
    """
    shown = printable(text)
    if len(shown) > most:
        start = most // 3
        shown = f"{shown[:start]}…{shown[start + 1 - most :]}"
    return shown.replace("$", r"\$")


def panels(rows: int, columns: int, height: float = 3.1, **sharing: Any) -> tuple[Figure, Any]:
    """A figure, with room for a legend, and its axes `[row, column]`."""
    figure = Figure(figsize=(3.7 * columns + 2.4, height * rows + 0.2), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **sharing)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
    return figure, grid


def style(index: int, marked: bool = False) -> dict[str, Any]:
    """The look of the series with this number."""
    cycle, colour = divmod(index, len(_COLOURS))
    look: dict[str, Any] = {"color": _COLOURS[colour], "linestyle": _DASHES[cycle % len(_DASHES)]}
    if marked:
        look.update(marker=_MARKERS[(colour + cycle) % len(_MARKERS)], markersize=4)
    return look


def distinct_style(index: int) -> dict[str, Any]:
    """A look in which both the colour and the dashes change, for lines that often overlap."""
    return style(index) | {"linestyle": _DASHES[index % len(_DASHES)]}


def legend(figure: Figure, handles: Mapping[str, Artist]) -> None:
    """Name each series, to the right of the panels."""
    # The space keeps a name that starts with "_", which Matplotlib would leave out.
    labels = [f" {literal(name)}" for name in handles]
    if labels:
        figure.legend(list(handles.values()), labels, loc="outside right center", frameon=False)
