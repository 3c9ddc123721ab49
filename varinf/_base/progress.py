"""Progress on long work, shown on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Progress: TypeAlias = Callable[[float], object]
"""Told each further fraction of a job as it is done."""


def no_progress(fraction: float) -> None:
    """The `Progress` that shows nothing."""


@contextmanager
def progress_bar(shown: bool, label: str) -> Iterator[Progress]:
    """A bar that appears once the job has run for two seconds, and is erased at its end."""
    if not shown:
        yield no_progress
        return
    from tqdm import tqdm

    form = "{desc}: {percentage:3.0f}%|{bar:30}| {elapsed}"
    with tqdm(total=1.0, desc=label, bar_format=form, delay=2, mininterval=0.5, leave=False) as bar:
        yield lambda fraction: bar.update(min(fraction, 1 - bar.n))
