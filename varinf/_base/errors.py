"""The errors that varinf raises on purpose."""


class InputError(ValueError):
    """A model, file, graph or setting was refused. The message names the cause.

    Example:
        >>> import varinf as vi
        >>> try:
        ...     vi.Model({"a": 2}, [(["a"], [0.0, 0.0, 0.0])])
        ... except vi.InputError as error:
        ...     print(error)
        the table over ['a'] has shape (3,), not (2,)
    """


class TooLargeError(InputError):
    """The job needs more memory or time than it may take. Nothing was allocated.

    Example:
        >>> import varinf as vi
        >>> try:
        ...     vi.exact(vi.examples.ising(50, vi.examples.complete_edges(50), 0.1))
        ... except vi.TooLargeError as error:
        ...     print(str(error).split(" needs")[0])
        exact inference is out of reach: width 49
    """


class ImpossibleError(ValueError):
    """A probability was asked of a model whose every assignment has weight zero.

    Its ln Z is -inf, which is no error; but P = P̃/Z is then 0/0.

    Example:
        >>> import varinf as vi
        >>> truth = vi.exact(vi.examples.asia().observe({"tub": "yes", "either": "no"}))
        >>> try:
        ...     truth.marginals
        ... except vi.ImpossibleError as error:
        ...     print(error)
        the evidence is impossible: every assignment has weight zero
    """

    def __str__(self) -> str:
        return "the evidence is impossible: every assignment has weight zero"
