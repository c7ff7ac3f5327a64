"""scikit-learn estimators over `ppmix.fit`."""

import warnings
from typing import Any, Self

import numpy as np

try:
    from sklearn.base import BaseEstimator, DensityMixin
except ImportError as error:
    raise ImportError('ppmix.sklearn needs scikit-learn: install the extra "ppmix[sklearn]"') from error
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_non_negative, validate_data

from ppmix import spec
from ppmix.data import Data
from ppmix.data.frames import frame_grid
from ppmix.results.fit import Fit
from ppmix.results.fitting import fit

_WEIGHTS = {"dirichlet_distribution": "dirichlet", "dirichlet_process": "dirichlet_process"}


def _plain(X: Any) -> Data | None:
    """The rows of a numeric matrix, or of a numeric frame whose columns have names of their own."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "iuf":
        return Data(np.ascontiguousarray(X, np.float64))
    if type(X).__name__ == "DataFrame" and type(X).__module__.startswith(("pandas", "polars")):
        grid = frame_grid(X)
        named = grid.names == list(X.columns) and len(set(grid.names)) == len(grid.names) > 0
        if named and all(cells.dtype.kind in "iuf" for cells in grid.columns):
            values, names, _ = grid.features(grid.names)
            return Data(values, names=names)
    return None


class _Mixture(DensityMixin, BaseEstimator):
    """What the families share. `fit_` is the `ppmix.Fit`, from which every other attribute is read."""

    def _model(self, **shared: Any) -> spec.Mixture:
        raise NotImplementedError

    def _start(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def _fitted(self) -> Fit:
        if "fit_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first")
        return self.fit_

    def _rows(self, X: Any, reset: bool, least: int = 1) -> Data:
        """By scikit-learn's rules: every column is a feature, and their order is fixed.

        Its check takes longer than a small fit, so plain input goes round it. ppmix checks the values either way.
        """
        data, known = _plain(X), tuple(getattr(self, "feature_names_in_", ())) or None
        if data is not None and data.n >= least:
            if reset and known is None:
                self.n_features_in_: int = data.d
                if data.names:
                    self.feature_names_in_ = np.array(data.names, object)
                return data
            if (data.names, data.d) == (known, self.n_features_in_):
                return data
        rules = {"dtype": np.float64, "order": "C", "ensure_all_finite": False, "ensure_min_samples": least}
        X = validate_data(self, X, reset=reset, **rules)
        return Data(X, names=tuple(getattr(self, "feature_names_in_", ())) or None)

    def _seed(self) -> Any:
        if isinstance(self.random_state, int | np.integer | np.random.Generator):
            return self.random_state
        return check_random_state(self.random_state).randint(2**31 - 1)

    def _fit(self, data: Data, sample_weight: Any, exposure: Any) -> Self:
        spec.one_of("weight_concentration_prior_type", self.weight_concentration_prior_type, tuple(_WEIGHTS))
        model = self._model(
            k=spec.whole_number("n_components", self.n_components, 1, spec.MAX_COMPONENTS),
            alpha=spec.positive_number("weight_concentration_prior", self.weight_concentration_prior),
            prior=self.prior,
            weights=_WEIGHTS[self.weight_concentration_prior_type],
        )
        start = {name: value for name, value in self._start().items() if value is not None}
        if self.warm_start and "fit_" in vars(self):
            start = self.fit_.estimate
        options = {"tol": self.tol, "max_iter": self.max_iter, "n_init": self.n_init, "init": start or None}
        options = {name: value for name, value in options.items() if value is not None} | (self.options or {})
        rest = {"sample_weight": sample_weight, "exposure": exposure, "progress": bool(self.verbose)}
        self.fit_: Fit = fit(model, data, self.method, seed=self._seed(), **rest, **options)
        # These two go on until they converge, and asking them again is quicker than the full diagnostics.
        mixed = self.method in ("gibbs", "collapsed") and self.fit_.posterior.good_enough()
        if not mixed and not self.converged_:
            findings = self.fit_.diagnostics if self.fit_.kind == "sampler" else self.fit_.result.findings
            problems = " ".join(str(finding) for finding in findings if finding.severity == "problem")
            warnings.warn(problems, ConvergenceWarning, stacklevel=3)
        return self

    def fit_predict(self, X: Any, y: Any = None, **beside: Any) -> np.ndarray:
        """`fit`, then each row's likeliest component."""
        return self.fit(X, y, **beside).fit_.predict()

    def predict(self, X: Any, exposure: Any = None) -> np.ndarray:
        """Each row's likeliest component."""
        return self._fitted.predict(self._rows(X, reset=False), exposure=exposure)

    def predict_proba(self, X: Any, exposure: Any = None) -> np.ndarray:
        """(N, K): each row's membership probabilities."""
        return self._fitted.predict_proba(self._rows(X, reset=False), exposure=exposure)

    def score_samples(self, X: Any, exposure: Any = None) -> np.ndarray:
        """Each row's log density, under the posterior predictive where there is a posterior."""
        return self._fitted.score_samples(self._rows(X, reset=False), exposure=exposure)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, exposure: Any = None) -> float:
        """The rows' mean log density."""
        return float(np.average(self.score_samples(X, exposure), weights=sample_weight))

    def aic(self, X: Any, sample_weight: Any = None, exposure: Any = None) -> float:
        """-2 log p(X) + 2 parameters; lower is better."""
        return self._deviance(X, sample_weight, exposure)[0] + 2 * self.fit_.n_parameters

    def bic(self, X: Any, sample_weight: Any = None, exposure: Any = None) -> float:
        """-2 log p(X) + parameters * log(N); lower is better."""
        deviance, n = self._deviance(X, sample_weight, exposure)
        return float(deviance + self.fit_.n_parameters * np.log(n))

    def _deviance(self, X: Any, sample_weight: Any, exposure: Any) -> tuple[float, float]:
        mean, n = np.average(self.score_samples(X, exposure), weights=sample_weight, returned=True)
        return float(-2 * mean * n), float(n)

    def sample(self, n_samples: int = 1, exposure: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """New rows (n_samples, D) and their labels, in random order."""
        return self._fitted.sample(n_samples, exposure=exposure, seed=self._seed())

    @property
    def weights_(self) -> np.ndarray:
        return self._fitted.estimate["weights"].copy()

    @property
    def means_(self) -> np.ndarray:
        return self._fitted.estimate[self._fitted.family.location].copy()

    @property
    def converged_(self) -> bool:
        return self._fitted.converged

    @property
    def n_iter_(self) -> int:
        """The winning start's passes, or the draws in each chain."""
        return len(self._fitted.history) or self._fitted.posterior.order.shape[1]

    @property
    def lower_bounds_(self) -> np.ndarray:
        """By iteration and per row: the log-likelihood or the ELBO. With neither, the fit's log-likelihood."""
        fitted = self._fitted
        if fitted.objective is None or fitted.method == "kmeans":
            return np.array([fitted.log_likelihood / fitted.data.total])
        return np.append(fitted.history[:-1], fitted.objective) / fitted.data.total

    @property
    def lower_bound_(self) -> float:
        return float(self.lower_bounds_[-1])


class GaussianMixture(_Mixture):
    """A Gaussian mixture, with the parameters and attributes of `sklearn.mixture.GaussianMixture`.

    `method` is any of `ppmix.fit`'s, and `options` holds that method's other options, such as `draws` or `prune`.
    `prior` is a `ppmix.NormalWishart`. Left as None, `tol`, `max_iter` and `n_init` are ppmix's own.
    """

    def __init__(
        self, n_components: int = 1, *, covariance_type: str = "full", method: str = "em",
        tol: float | None = None, max_iter: int | None = None, n_init: int | None = None,
        weights_init: Any = None, means_init: Any = None, precisions_init: Any = None,
        weight_concentration_prior: float = 1.0, weight_concentration_prior_type: str = "dirichlet_distribution",
        prior: spec.NormalWishart | None = None, options: dict[str, Any] | None = None,
        random_state: Any = None, warm_start: bool = False, verbose: int = 0,
    ) -> None:  # fmt: skip
        self.n_components, self.covariance_type, self.method = n_components, covariance_type, method
        self.tol, self.max_iter, self.n_init = tol, max_iter, n_init
        self.weights_init, self.means_init, self.precisions_init = weights_init, means_init, precisions_init
        self.weight_concentration_prior = weight_concentration_prior
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.prior, self.options = prior, options
        self.random_state, self.warm_start, self.verbose = random_state, warm_start, verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows of `X`, where a weight of 3 is the row three times. `y` is ignored."""
        data = self._rows(X, reset=True, least=2 if self.method == "em" else 1)
        return self._fit(data, sample_weight, None)

    def _model(self, **shared: Any) -> spec.Mixture:
        structure: Any = self.covariance_type
        return spec.GaussianMixture(covariance=structure, **shared)

    def _start(self) -> dict[str, Any]:
        if self.means_init is None and not (self.weights_init is None and self.precisions_init is None):
            raise ValueError("weights_init and precisions_init need means_init, which says whose they are")
        return {"weights": self.weights_init, "means": self.means_init, "precisions": self.precisions_init}

    def _compact(self, matrices: np.ndarray) -> np.ndarray:
        """(K, D, D) in scikit-learn's shape for the structure."""
        diagonals = np.einsum("kii->ki", matrices)
        shapes = {"full": matrices, "tied": matrices[0], "diag": diagonals, "spherical": diagonals[:, 0]}
        return shapes[getattr(self.fit_.model, "covariance", "full")].copy()

    @property
    def covariances_(self) -> np.ndarray:
        return self._compact(self._fitted.estimate["covariances"])

    @property
    def precisions_(self) -> np.ndarray:
        return self._compact(np.linalg.inv(self._fitted.estimate["covariances"]))

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        return self._compact(
            np.triu(np.linalg.inv(np.linalg.cholesky(self._fitted.estimate["covariances"])).mT)
        )


class PoissonMixture(_Mixture):
    """A mixture of Poissons for columns of counts. As `GaussianMixture`, with `rates_` and a `ppmix.Gamma` prior."""

    def __init__(
        self, n_components: int = 1, *, method: str = "em",
        tol: float | None = None, max_iter: int | None = None, n_init: int | None = None,
        weights_init: Any = None, rates_init: Any = None,
        weight_concentration_prior: float = 1.0, weight_concentration_prior_type: str = "dirichlet_distribution",
        prior: spec.Gamma | None = None, options: dict[str, Any] | None = None,
        random_state: Any = None, warm_start: bool = False, verbose: int = 0,
    ) -> None:  # fmt: skip
        self.n_components, self.method = n_components, method
        self.tol, self.max_iter, self.n_init = tol, max_iter, n_init
        self.weights_init, self.rates_init = weights_init, rates_init
        self.weight_concentration_prior = weight_concentration_prior
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.prior, self.options = prior, options
        self.random_state, self.warm_start, self.verbose = random_state, warm_start, verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, exposure: Any = None) -> Self:
        """Fit to the counts in `X`, where X[n, d] ~ Poisson(rate[d] * exposure[n]). `y` is ignored."""
        data = self._rows(X, reset=True)
        if data.x.min() < 0:  # in the words that scikit-learn's tools look for
            check_non_negative(data.x, type(self).__name__)
        return self._fit(data, sample_weight, exposure)

    def _model(self, **shared: Any) -> spec.Mixture:
        return spec.PoissonMixture(**shared)

    def _start(self) -> dict[str, Any]:
        if self.rates_init is None and self.weights_init is not None:
            raise ValueError("weights_init needs rates_init, which says whose they are")
        return {"weights": self.weights_init, "rates": self.rates_init}

    @property
    def rates_(self) -> np.ndarray:
        return self.means_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.input_tags.categorical = True  # scikit-learn's only way to say "whole numbers"
        return tags
