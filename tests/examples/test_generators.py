import tracemalloc

import numpy as np
import pytest

import varinf as vi
from varinf import examples
from varinf._base import memory

EDGE = np.array([[0, 1]])
MB = 10**6


def requests(scale):
    """A call of each generator, whose size grows with the square of `scale`."""
    side = 10 * scale
    n = side**2
    return [
        lambda: examples.grid_edges(side),
        lambda: examples.grid_edges(1, n),
        lambda: examples.plaquettes(side),
        lambda: examples.complete_edges(2 * side),
        lambda: examples.random_edges(n, n),
        lambda: examples.random_edges(9 * side, n),
        lambda: examples.tree_edges(n),
        lambda: examples.ising(n, EDGE, 1.0),
        lambda: examples.potts(2, EDGE, 2 * side, 1.0),
        lambda: examples.potts(2, EDGE[:0], 2 * side, 1.0),
        lambda: examples.random_pairwise(2, EDGE, 2 * side),
        lambda: examples.ising_grid(side, 1.0, torus=True),
        lambda: examples.potts_grid(side, 5, (0, 1), (0, 1)),
        lambda: examples.spin_glass(side, 1.0),
        lambda: examples.random_graph(n, 2 * n),
        lambda: examples.random_tree(n, 3),
    ]


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def refuse(request):
    with pytest.raises(vi.TooLargeError):
        request()


@pytest.mark.parametrize("scale", [10**6, 10**12])
def test_an_oversized_request_is_refused_before_anything_is_built(scale):
    for request in requests(scale):
        assert peak_bytes(lambda request=request: refuse(request)) < MB


def test_sizes_in_narrow_integers_do_not_overflow():
    refuse(lambda: examples.spin_glass(np.int32(2**16), 1.0))
    refuse(lambda: examples.complete_edges(np.int32(2**30)))


@pytest.mark.parametrize("request_", requests(20))
def test_a_request_is_refused_with_less_memory_than_it_takes(monkeypatch, request_):
    peak = peak_bytes(request_)
    monkeypatch.setattr(memory, "allowance", lambda _: peak)
    assert peak_bytes(lambda: refuse(request_)) < MB / 10
