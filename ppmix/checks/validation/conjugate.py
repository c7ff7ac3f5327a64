"""A mixture's parameters given its labels, for a batch of replicates, to judge collapsed steps by.

Nothing here is shared with the samplers that `fit` runs. The labels are still held to PyMC's draws and
density, so a slip in this file could raise an alarm, but could not hide one.
`member` is (count, N, K): one where a row is in a component.
"""

import numpy as np
from scipy.special import gammaln

from ppmix.checks.validation.stacks import cholesky, diagonal, inverse, outer, solve
from ppmix.spec import Arrays, GaussianMixture, PoissonMixture


class Rates:
    """rates[k] ~ Gamma(shape + the counts in k, rate + the exposure in k)."""

    def __init__(self, spec: PoissonMixture, x: np.ndarray, member: np.ndarray, exposure: np.ndarray) -> None:
        assert spec.prior is not None
        self.form, self.x, self.exposure = (len(x), spec.k, *x.shape[2:]), np.atleast_3d(x), exposure
        self.shape = spec.prior.shape + member.mT @ self.x
        self.rate = spec.prior.rate + member.mT @ exposure[:, None]

    def log_normaliser(self, row: int, copies: int) -> np.ndarray:
        """As (count, K), with so many copies of a row added to each component in turn.

        The gain from one more copy is the row's log predictive density, up to a term in the row alone.
        """
        shape = self.shape + copies * self.x[:, row, None]
        return (gammaln(shape) - shape * np.log(self.rate + copies * self.exposure[row])).sum(axis=-1)

    def draw(self, name: str, known: Arrays, rng: np.random.Generator) -> np.ndarray:
        return (rng.standard_gamma(self.shape) / self.rate).reshape(self.form)


class Gaussians:
    """The Normal-Wishart posterior. Each covariance structure pools the same sums in its own way."""

    def __init__(self, spec: GaussianMixture, x: np.ndarray, member: np.ndarray) -> None:
        assert spec.prior is not None
        self.dof, self.structure, self.x, self.d = spec.prior.dof, spec.covariance, x, x.shape[-1]
        origin, scale = spec.prior.expanded(self.d)
        self.inverse_scale = np.linalg.inv(scale)
        n = member.sum(axis=1)
        self.beta = spec.prior.beta + n
        shift = member.mT @ (x - origin) / self.beta[..., None]
        self.mean = origin + shift
        squares = outer(x - member @ self.mean).reshape(*x.shape[:2], -1)
        scatter = (member.mT @ squares).reshape(*shift.shape, -1) + spec.prior.beta * outer(shift)
        self.n, self.scatter = self._pooled(n), self._pooled(scatter)

    def _pooled(self, sums: np.ndarray) -> np.ndarray:
        return sums.sum(axis=1, keepdims=True) if self.structure == "tied" else sums

    def _wishart(self, n: np.ndarray, scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The dof (count, K, 1, 1) and inverse scales (count, K, blocks, p, p) of the independent blocks."""
        n = n[..., None, None]
        if self.structure == "spherical":
            trace = diagonal(scatter).sum(axis=-1) + self.inverse_scale[0, 0]
            return self.dof + n * self.d, trace[..., None, None, None]
        rate = self.inverse_scale + scatter
        return self.dof + n, diagonal(rate)[..., None, None] if self.structure == "diag" else rate[:, :, None]

    def log_normaliser(self, row: int, copies: int) -> np.ndarray:
        """As for `Rates`."""
        pull = self.beta * copies / (self.beta + copies)
        added = pull[..., None, None] * outer(self.x[:, row, None] - self.mean)
        dof, rate = self._wishart(self.n + copies, self.scatter + added)
        terms = gammaln((dof - np.arange(rate.shape[-1])) / 2) - dof * np.log(diagonal(cholesky(rate)))
        return terms.sum(axis=(2, 3)) - self.d / 2 * np.log(self.beta + copies)

    def draw(self, name: str, known: Arrays, rng: np.random.Generator) -> np.ndarray:
        if name == "means":
            root = cholesky(known["precisions"] * self.beta[..., None, None])
            return self.mean + solve(root.mT, rng.standard_normal((*self.mean.shape, 1)))[..., 0]
        n, scatter = self.n, self.scatter
        if "means" in known:
            n = n + self._pooled(np.ones_like(self.beta))
            scatter = scatter + self._pooled(self.beta[..., None, None] * outer(known["means"] - self.mean))
        dof, rate = self._wishart(n, scatter)
        p = rate.shape[-1]
        chi = np.sqrt(rng.chisquare(dof - np.arange(p), rate.shape[:-1]))
        bartlett = np.tril(rng.standard_normal(rate.shape), -1) + chi[..., None] * np.eye(p)
        root = inverse(cholesky(rate)).mT @ bartlett
        blocks = root @ root.mT
        precisions = blocks[..., 0] * np.eye(self.d) if p == 1 else blocks[:, :, 0]
        return np.broadcast_to(precisions, (*self.mean.shape, self.d))
