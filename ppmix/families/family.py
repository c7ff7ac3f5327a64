"""What Python code asks of a family."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ppmix.compiled.rows import Rows
from ppmix.spec import Arrays


@dataclass(frozen=True)
class Family(ABC):
    """Named parameters are `means` (K, D) and `covariances` (K, D, D), or `rates` (K, D)."""

    spec: Any  # the spec's prior
    d: int
    shared: bool = False  # one precision for all components ("tied") or for all columns ("spherical")

    location: ClassVar[str]  # the name of the parameter that places a component
    cushion: ClassVar[float] = 0.0  # added to a start's sum of x, where a mean of zero could never be left

    @property
    def cross(self) -> int:
        """How many columns need cross products in their statistics."""
        return 0

    def second_shape(self, k: int) -> tuple[int, ...]:
        """Of the parameters' second field; their first is (K, D)."""
        return k, self.d

    @abstractmethod
    def prior(self, k: int) -> Any:
        """The spec's prior, as a belief over `k` components."""

    @abstractmethod
    def flat(self, k: int) -> Any:
        """The belief that holds no information."""

    @abstractmethod
    def parameters(self, named: Arrays) -> Any:
        """Named parameters in the form that scores rows."""

    def mixture(self, named: Arrays) -> tuple[Any, np.ndarray]:
        """The components and their log weights, as a pass takes them."""
        return self.parameters(named), np.log(np.maximum(named["weights"], 1e-300))

    @abstractmethod
    def named(self, first: np.ndarray, second: np.ndarray) -> Arrays:
        """The reverse, from the first two fields of the parameters, which may have leading axes."""

    def state(self, first: np.ndarray, second: np.ndarray) -> Arrays:
        """As `named`, but with `precisions` for `covariances`, as the PyMC models have them."""
        return self.named(first, second)

    @abstractmethod
    def posterior_mean(self, belief: Any) -> Arrays:
        """Named parameters."""

    @abstractmethod
    def log_base(self, rows: Rows) -> Any:
        """The part of each row's log density that no parameter touches: (N,), or one number for all."""

    @abstractmethod
    def simulate(
        self, named: Arrays, labels: np.ndarray, exposure: Any, rng: np.random.Generator
    ) -> np.ndarray:
        """One row (N, D) from the component of each label."""

    @abstractmethod
    def free_parameters(self, k: int) -> int:
        """Not counting the weights."""

    @abstractmethod
    def euclidean(self, rows: Rows) -> np.ndarray:
        """The rows on a scale where distance makes sense, for finding starts."""
