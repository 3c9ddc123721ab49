"""Anderson acceleration of any fixed-point iteration x ← g(x)."""

from typing import NamedTuple

import jax.numpy as jnp

from varinf._base.arrays import Array

_REGULARIZATION = 1e-10
_LARGEST_LEAP = 2.0
_SETBACK = 3.0


class History(NamedTuple):
    """The last few values of g and of g − x, newest first, and the least ‖g − x‖ among them."""

    images: Array
    residuals: Array
    count: Array
    least: Array

    @classmethod
    def empty(cls, memory: int, like: Array) -> "History":
        zeros = jnp.zeros((memory + 1, len(like)), like.dtype)
        return cls(zeros, zeros, jnp.zeros((), jnp.int32), jnp.full((), jnp.inf, like.dtype))


def extrapolate(history: History, x: Array, image: Array, weights: Array) -> tuple[Array, History]:
    """The mixture of recent images whose weighted residual is least. A setback forgets them."""
    size = jnp.linalg.norm(weights * (image - x))
    forget = size > _SETBACK * history.least
    count = jnp.where(forget, 1, history.count + 1)
    images = jnp.concatenate([image[None], history.images[:-1]])
    residuals = jnp.concatenate([(image - x)[None], history.residuals[:-1]])
    known = (jnp.arange(1, len(images)) < count)[:, None]
    changes = jnp.where(known, (residuals[:-1] - residuals[1:]) * weights[None], 0)
    gram = jnp.matmul(changes, changes.T, precision="highest")
    limits = jnp.finfo(x.dtype)
    ridge = max(_REGULARIZATION, 10 * limits.eps) * gram.diagonal() + limits.tiny**0.5
    target = jnp.matmul(changes, weights * residuals[0], precision="highest")
    mixture = jnp.linalg.solve(gram + jnp.diag(ridge), target)
    leap = jnp.nan_to_num(jnp.matmul(mixture, images[1:] - images[:-1], precision="highest"))
    leap *= _LARGEST_LEAP / jnp.abs(leap).max(initial=_LARGEST_LEAP)
    least = jnp.where(forget, size, jnp.minimum(size, history.least))
    return image + leap, History(images, residuals, count, least)
