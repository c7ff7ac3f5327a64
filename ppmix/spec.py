"""Model specs: frozen values that both the PyMC side and the hand-written side read."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, get_args

import numpy as np

type Arrays = dict[str, np.ndarray]
Covariance = Literal["full", "diag", "spherical", "tied"]
Weights = Literal["dirichlet", "dirichlet_process"]

MAX_COMPONENTS = 1000


def whole_number(name: str, value: Any, least: int, most: float = np.inf) -> int:
    """`value` as an int, or an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if not least <= int(value) <= most:
        bound = f"at least {least}" if int(value) < least else f"at most {most:,}"
        raise ValueError(f"{name} must be {bound}, got {value}")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    """`value` as a float, or an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be positive and finite, got {value}")
    return float(value)


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def _numbers(name: str, value: Any, most_axes: int) -> Any:
    """A float, or a read-only copy of an array."""
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number or an array of numbers, got {value!r}") from None
    if array.ndim > most_axes or array.size == 0:
        kind = "a vector" if most_axes == 1 else "a matrix"
        raise ValueError(f"{name} must be a number or {kind}, got shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {value!r}")
    array.flags.writeable = False
    return array if array.ndim else float(array)


class _Prior:
    """Value semantics for a dataclass that holds arrays."""

    def as_dict(self) -> dict[str, Any]:
        """The fields as plain numbers and lists."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @property
    def columns(self) -> int | None:
        """The number of columns that the prior is written for; None if it is all scalars."""
        lengths = {n for value in vars(self).values() for n in getattr(value, "shape", ())}
        if len(lengths) > 1:
            shapes = ", ".join(f"{name} {np.shape(v)}" for name, v in vars(self).items() if np.ndim(v))
            raise ValueError(f"the prior's arrays disagree on the number of columns: {shapes}")
        return lengths.pop() if lengths else None

    def _set(self, **values: Any) -> None:
        vars(self).update(values)
        _ = self.columns

    def _require_columns(self, d: int) -> None:
        if self.columns not in (None, d):
            raise ValueError(f"the prior is for {self.columns} column(s), but the data have {d}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in self.as_dict().items())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Prior) and self.as_dict() == other.as_dict()

    def __hash__(self) -> int:
        return hash(tuple(number for value in vars(self).values() for number in np.ravel(value)))


@dataclass(frozen=True, eq=False, repr=False)
class NormalWishart(_Prior):
    """precision ~ Wishart(dof, scale), with mean dof * scale; mean ~ Normal(mean, (beta * precision)^-1).

    `mean` is a number or (D,). `scale` is a number (times the identity), a diagonal (D,) or (D, D).
    "tied" has one precision matrix for all components. Under "diag" each column's precision, and under
    "spherical" each component's one precision, is a one-dimensional Wishart:
    Gamma(shape = dof / 2, rate = 1 / (2 * scale[d, d])).
    """

    mean: Any
    beta: float
    dof: float
    scale: Any

    def __post_init__(self) -> None:
        self._set(
            mean=_numbers("mean", self.mean, 1),
            beta=positive_number("beta", self.beta),
            dof=positive_number("dof", self.dof),
            scale=_numbers("scale", self.scale, 2),
        )
        scale = self.expanded(self.columns or 1)[1]
        if scale.diagonal().min() <= 0:
            raise ValueError(f"scale must be positive definite, but its diagonal is {scale.diagonal()}")
        unit = np.sqrt(scale.diagonal())
        correlation = scale / unit / unit[:, None]
        if abs(correlation - correlation.T).max() > 1e-8:
            raise ValueError("scale must be a symmetric matrix")
        if np.linalg.eigvalsh(correlation)[0] <= 1e-14:
            raise ValueError("scale must be positive definite, but it has an eigenvalue that is not positive")

    def expanded(self, d: int) -> tuple[np.ndarray, np.ndarray]:
        """mean as (D,) and scale as (D, D)."""
        self._require_columns(d)
        scale = np.array(self.scale) if np.ndim(self.scale) == 2 else np.eye(d) * self.scale
        return np.zeros(d) + self.mean, scale


@dataclass(frozen=True, eq=False, repr=False)
class Gamma(_Prior):
    """A Poisson rate ~ Gamma(shape, rate), with mean shape / rate. Each is a number or (D,)."""

    shape: Any
    rate: Any

    def __post_init__(self) -> None:
        self._set(shape=_numbers("shape", self.shape, 1), rate=_numbers("rate", self.rate, 1))
        for name, value in vars(self).items():
            if np.min(value) <= 0:
                raise ValueError(f"{name} must be positive, got {value}")

    def expanded(self, d: int) -> tuple[np.ndarray, np.ndarray]:
        """shape and rate, each as (D,)."""
        self._require_columns(d)
        return np.zeros(d) + self.shape, np.zeros(d) + self.rate


class _Mixture:
    """What the families share: K components, and a prior on their weights.

    weights="dirichlet":          weights ~ Dirichlet(alpha, ..., alpha)
    weights="dirichlet_process":  v[j] ~ Beta(1, alpha) for j < K - 1, v[K - 1] = 1,
                                  weights[j] = v[j] * prod(1 - v[:j])
    """

    family: ClassVar[str]
    prior_type: ClassVar[type]

    def _check(self) -> None:
        values = vars(self)
        values["k"] = whole_number("k", values["k"], 1, MAX_COMPONENTS)
        values["alpha"] = positive_number("alpha", values["alpha"])
        one_of("weights", values["weights"], get_args(Weights))
        if not isinstance(values["prior"], self.prior_type | None):
            raise TypeError(f"prior must be a ppmix.{self.prior_type.__name__}, got {values['prior']!r}")


@dataclass(frozen=True)
class GaussianMixture(_Mixture):
    """A mixture of `k` Gaussians. With no prior, a weak one is scaled to the data."""

    k: int
    alpha: float = 1.0
    prior: NormalWishart | None = None
    covariance: Covariance = "full"
    weights: Weights = "dirichlet"

    family: ClassVar[str] = "gaussian"
    prior_type: ClassVar[type] = NormalWishart

    def __post_init__(self) -> None:
        self._check()
        one_of("covariance", self.covariance, get_args(Covariance))
        if self.prior is not None:
            self.check_columns(self.prior.columns or 1)

    def check_columns(self, d: int) -> None:
        """Raise unless the prior is proper for `d` columns under this covariance structure."""
        if self.prior is None:
            return
        scale = self.prior.expanded(d)[1]
        if self.covariance in ("full", "tied"):
            if self.prior.dof <= d - 1:
                raise ValueError(f"dof must be above {d - 1} for {d} columns, got {self.prior.dof}")
        elif np.count_nonzero(scale) > d:
            raise ValueError(f'covariance="{self.covariance}" needs a diagonal scale in its prior')
        elif self.covariance == "spherical" and not np.allclose(np.diag(scale) / scale[0, 0], 1):
            raise ValueError('covariance="spherical" needs one number as the scale of its prior')


@dataclass(frozen=True)
class PoissonMixture(_Mixture):
    """A mixture of `k` Poissons, whose columns are independent within a component."""

    k: int
    alpha: float = 1.0
    prior: Gamma | None = None
    weights: Weights = "dirichlet"

    family: ClassVar[str] = "poisson"
    prior_type: ClassVar[type] = Gamma

    def __post_init__(self) -> None:
        self._check()

    def check_columns(self, d: int) -> None:
        """Raise unless the prior is for `d` columns."""
        if self.prior is not None:
            self.prior.expanded(d)


type Mixture = GaussianMixture | PoissonMixture

FAMILIES: dict[str, Any] = {spec.family: spec for spec in (GaussianMixture, PoissonMixture)}


def require_mixture(model: Any) -> None:
    if not isinstance(model, _Mixture):
        raise TypeError(
            f"model must be a ppmix.GaussianMixture or ppmix.PoissonMixture, got {type(model).__name__}"
        )


def spec_to_dict(model: Mixture) -> dict[str, Any]:
    """The spec as JSON-ready values; `spec_from_dict` reverses it."""
    values = {field.name: getattr(model, field.name) for field in fields(model)}
    return {"family": model.family, **values, "prior": model.prior and model.prior.as_dict()}


def spec_from_dict(values: dict[str, Any]) -> Mixture:
    values = dict(values)
    spec, prior = FAMILIES[values.pop("family")], values.pop("prior")
    return spec(**values, prior=prior and spec.prior_type(**prior))
