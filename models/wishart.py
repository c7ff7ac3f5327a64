"""The Wishart prior on K precisions, for any real dof (`pm.Wishart` rounds it down) and any structure.

The (K, D, D) array is made of independent Wishart blocks of side p, some of them repeated:

    full       K blocks,     p = D
    tied       one block,    p = D, repeated K times
    diag       K * D blocks, p = 1
    spherical  K blocks,     p = 1, each repeated D times

Its density is that of the distinct blocks.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform


class Wishart(Transform):
    """The distribution, and its transform: precision = L L', with L's diagonal on the log scale."""

    name = "cholesky"
    ndim_supp = 3

    def __init__(self, k: int, d: int, covariance: str) -> None:
        self.k, self.d = k, d
        self.p = d if covariance in ("full", "tied") else 1
        self.repeats = {"tied": k, "spherical": d}.get(covariance, 1)
        self.eye = np.eye(d)
        self.below = np.tri(d, k=-1) * (self.p > 1)
        self.row_in_block = np.arange(d) % self.p
        # L[k, i, j] is free number `slots[k, i, j]`; free number s first appears at flat place `places[s]`.
        component, row, column = np.indices((k, d, d))
        names = (covariance != "tied") * component * d * d + (covariance != "spherical") * (row * d + column)
        _, self.places, slots = np.unique(
            names * (self.eye + self.below > 0), return_index=True, return_inverse=True
        )
        self.slots = slots.reshape(k, d, d)

    def variable(self, name: str, dof: Any, inverse_scale: Any) -> Any:
        return pm.CustomDist(
            name, dof, inverse_scale, logp=self.logp, dist=self.draw, default_transform=self,
            signature="(),(d,d)->(k,d,d)", dims=("component", "feature", "feature_"),
        )  # fmt: skip

    def logp(self, precisions: Any, dof: Any, inverse_scale: Any) -> Any:
        """A block adds (dof - p - 1)/2 log|P| - tr(W^-1 P)/2 - dof/2 log|2 W| - log Gamma_p(dof/2)."""
        kernel = (dof - self.p - 1) / 2 * log_det(precisions) - (inverse_scale * precisions).sum() / 2
        log_gamma = pt.gammaln((dof - self.row_in_block) / 2).sum()
        log_gamma += self.d * (self.p - 1) / 4 * np.log(np.pi)
        normaliser = dof / 2 * (self.d * np.log(2) - log_det(inverse_scale)) + log_gamma
        return (kernel - self.k * normaliser) / self.repeats

    def draw(self, dof: Any, inverse_scale: Any, size: Any) -> Any:
        """Bartlett: P = R A A' R', with R R' = W, A[i, i]^2 ~ ChiSquared(dof - i) and Normal(0, 1) below."""
        row = self.row_in_block[self.places // self.d % self.d]
        chi = pt.sqrt(pm.ChiSquared.dist(dof - row))[self.slots]
        normal = pm.Normal.dist(size=len(row))[self.slots]
        root = pt.linalg.cholesky(pt.linalg.inv(inverse_scale)) @ (chi * self.eye + normal * self.below)
        return root @ root.mT

    def root(self, value: Any) -> Any:
        entries = pt.as_tensor(value)[..., self.slots]
        return pt.exp(entries * self.eye) * self.eye + entries * self.below

    def backward(self, value: Any, *inputs: Any) -> Any:
        root = self.root(value)
        root.tag.lower_triangular = True  # lets PyTensor replace cholesky(L L') by L
        return root @ root.mT

    def forward(self, value: Any, *inputs: Any) -> Any:
        root = pt.linalg.cholesky(value)
        entries = pt.log(root * self.eye + (1 - self.eye)) + root * self.below
        return pt.specify_shape(entries.ravel()[self.places], len(self.places))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        """A block adds p log 2 + sum over i < p of (p + 1 - i) log L[i, i]."""
        row, column = divmod(self.places % self.d**2, self.d)
        powers = (row == column) * (self.p + 1.0 - self.row_in_block[row])
        return pt.sum(powers * value, axis=-1) + np.log(2) * (row == column).sum()


def log_det(matrices: Any) -> Any:
    """The sum of their log-determinants."""
    return 2 * pt.log(pt.diagonal(pt.linalg.cholesky(matrices), axis1=-2, axis2=-1)).sum()
