"""The errors that varinf raises on purpose."""


class InputError(ValueError):
    """A model, file, graph or setting was refused. The message names the cause."""


class TooLargeError(InputError):
    """The job needs more memory or time than it may take. Nothing was allocated."""


class ImpossibleError(ValueError):
    """A probability was asked of a model whose every assignment has weight zero."""

    def __str__(self) -> str:
        return "the evidence is impossible: every assignment has weight zero"
