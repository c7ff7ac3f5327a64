"""The PyMC specs, held against SciPy."""

import ast
import itertools

import numpy as np
import pymc as pm
import pytest
from cases import ROOT
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import Mode
from scipy import stats
from scipy.special import digamma, logsumexp

import ppmix

# Interpreted, so that each case costs no compilation. PyMC's own rewrites of the density still apply.
QUICK = Mode(linker="py", optimizer=None)
STRUCTURES = ["full", "tied", "diag", "spherical"]


def gaussian_case(covariance="full", k=3, d=2, n=5, **spec):
    rng = np.random.default_rng(0)
    full = stats.wishart(d + 2, np.eye(d)).rvs(k + 1, rng).reshape(-1, d, d)
    matrices = {
        "full": full,
        "tied": full[[0] + [1] * k],
        "diag": full * np.eye(d),
        "spherical": full[:, :1, :1] * np.eye(d),
    }[covariance]
    prior = ppmix.NormalWishart(rng.normal(size=d), 0.7, d + 2.5, matrices[0] / 7)
    point = {"weights": rng.dirichlet(np.ones(k)), "means": rng.normal(size=(k, d))}
    model = ppmix.GaussianMixture(k, 0.6, prior, covariance, **spec)
    return model, rng.normal(size=(n, d)), point | {"precisions": matrices[1:]}


def poisson_case(k=3, columns=(2,), n=5, **spec):
    rng = np.random.default_rng(0)
    prior = ppmix.Gamma(rng.uniform(0.5, 3, columns), rng.uniform(0.2, 1, columns))
    point = {"weights": rng.dirichlet(np.ones(k)), "rates": rng.gamma(3, size=(k, *columns))}
    return ppmix.PoissonMixture(k, 0.6, prior, **spec), rng.poisson(4, (n, *columns)), point


def scipy_prior(model, point):
    weights, prior = point["weights"], model.prior
    if model.weights == "dirichlet":
        total = stats.dirichlet(np.full(model.k, model.alpha)).logpdf(weights) if model.k > 1 else 0
    else:
        left = 1 - np.cumsum(weights)[:-1] + weights[:-1]
        total = (stats.beta(1, model.alpha).logpdf(weights[:-1] / left) - np.log(left)).sum()
    if model.family == "poisson":
        return total + stats.gamma(prior.shape, scale=1 / prior.rate).logpdf(point["rates"]).sum()
    for mean, precision in zip(point["means"], point["precisions"], strict=True):
        total += stats.multivariate_normal(prior.mean, np.linalg.inv(prior.beta * precision)).logpdf(mean)
    if model.covariance in ("full", "tied"):
        distinct = point["precisions"][: 1 if model.covariance == "tied" else None]
        return total + sum(stats.wishart(prior.dof, prior.scale).logpdf(p) for p in distinct)
    terms = stats.gamma(prior.dof / 2, scale=2 * np.diag(prior.scale)).logpdf(
        np.einsum("kii->ki", point["precisions"])
    )
    return total + terms[:, : 1 if model.covariance == "spherical" else None].sum()


def scipy_rows(x, point, exposure=None):
    """log p(x[n], label k), as (K, N)."""
    if "rates" in point:
        span = 1 if exposure is None else exposure[:, None]
        rows = [stats.poisson(r * span).logpmf(x.reshape(len(x), -1)).sum(1) for r in point["rates"]]
    else:
        pairs = zip(point["means"], point["precisions"], strict=True)
        rows = [stats.multivariate_normal(m, np.linalg.inv(p)).logpdf(x) for m, p in pairs]
    return np.log(point["weights"])[:, None] + np.reshape(rows, (-1, len(x)))


def unconstrained(built, point):
    values = {}
    for rv in built.free_RVs:
        transform, value = built.rvs_to_transforms[rv], point[rv.name]
        if transform is not None:
            value = transform.forward(value, *rv.owner.inputs).eval(mode=QUICK)
        values[built.rvs_to_values[rv].name] = value
    return values


def log_density(built, point, mode=QUICK):
    return built.compile_logp(jacobian=False, mode=mode)(unconstrained(built, point))


CASES = {
    **{covariance: gaussian_case(covariance) for covariance in STRUCTURES},
    "more columns than components": gaussian_case(k=2, d=4),
    "one column": gaussian_case(d=1),
    "one component, one row": gaussian_case(k=1, n=1),
    "sticks": gaussian_case(k=4, weights="dirichlet_process"),
    "counts": poisson_case(),
    "a vector of counts": poisson_case(columns=()),
    "one stick": poisson_case(k=1, weights="dirichlet_process"),
}


@pytest.mark.parametrize("name", CASES)
def test_log_density_is_scipys(name):
    model, x, point = CASES[name]
    built = ppmix.to_pymc(model, x)
    expected = scipy_prior(model, point) + logsumexp(scipy_rows(x, point), axis=0).sum()
    assert log_density(built, point) == pytest.approx(expected, abs=1e-8)
    assert {rv.name for rv in built.free_RVs} == set(point)
    assert not built.potentials


def test_log_density_survives_the_default_compiler_and_the_removal_of_transforms():
    model, x, point = CASES["full"]
    built = ppmix.to_pymc(model, x)
    expected = scipy_prior(model, point) + logsumexp(scipy_rows(x, point), axis=0).sum()
    assert log_density(built, point, mode=None) == pytest.approx(expected, abs=1e-8)
    bare = pm.model.transform.conditioning.remove_value_transforms(built)
    assert bare.compile_logp(mode=QUICK)(point) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("name", ["counts", "a vector of counts", "full"])
def test_sample_weights_and_exposure(name):
    model, x, point = CASES[name]
    weight = np.array([0, 1, 2.5, 3, 0.1])
    exposure = np.array([1, 0.2, 3, 7.5, 1]) if model.family == "poisson" else None
    built = ppmix.to_pymc(model, x, sample_weight=weight, exposure=exposure)
    expected = scipy_prior(model, point) + weight @ logsumexp(scipy_rows(x, point, exposure), axis=0)
    assert log_density(built, point) == pytest.approx(expected, abs=1e-8)


def test_counts_above_32_bits_are_not_wrapped():
    model = ppmix.PoissonMixture(2, prior=ppmix.Gamma(1, 1e-9))
    x, point = np.array([3, 5_000_000_000]), {"weights": np.array([0.4, 0.6]), "rates": np.array([2, 5e9])}
    expected = scipy_prior(model, point) + logsumexp(scipy_rows(x, point), axis=0).sum()
    assert log_density(ppmix.to_pymc(model, x), point) == pytest.approx(expected, abs=1e-3)


def test_fractional_counts_are_refused_not_truncated():
    with pytest.raises(ValueError, match="row 1"):
        ppmix.to_pymc(CASES["a vector of counts"][0], [1, 2.5])


@pytest.mark.parametrize("name", ["full", "counts", "a vector of counts"])
def test_latent_form_sums_to_the_marginal_form(name):
    model, x, point = CASES[name]
    rows = {"sample_weight": [1, 0, 2, 0, 1], "exposure": None if name == "full" else [1, 2, 3, 4, 5]}
    latent = ppmix.to_pymc(model, x, "latent", **rows)
    logp = latent.compile_logp(jacobian=False, mode=QUICK)
    values = unconstrained(latent, point | {"labels": None})
    terms = [logp(values | {"labels": np.array(z)}) for z in itertools.product(range(model.k), repeat=4)]
    assert logsumexp(terms) == pytest.approx(log_density(ppmix.to_pymc(model, x, **rows), point), abs=1e-8)


@pytest.mark.parametrize("covariance", STRUCTURES)
def test_jacobian_of_the_precisions_matches_finite_differences(covariance):
    model, x, point = gaussian_case(covariance, k=2, d=3)
    built = ppmix.to_pymc(model, x)
    transform = built.rvs_to_transforms[built["precisions"]]
    free = transform.forward(point["precisions"]).eval(mode=QUICK)
    steps = 1e-6 * np.eye(len(free))
    change = (transform.backward(free + steps) - transform.backward(free - steps)).eval(mode=QUICK) / 2e-6
    distinct = np.unique(change.reshape(len(free), -1).round(7), axis=1)
    jacobian = distinct[:, distinct.any(axis=0)]
    expected = np.linalg.slogdet(jacobian)[1]
    assert transform.log_jac_det(free).eval(mode=QUICK) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("covariance", STRUCTURES)
def test_prior_draws_follow_the_prior(covariance):
    model, x, _ = gaussian_case(covariance)
    prior, built = model.prior, ppmix.to_pymc(model, x, "latent")
    variables = [built[name] for name in ("precisions", "means", "labels", "x")]
    precisions, means, labels, rows = pm.draw(variables, 1500, random_seed=0, mode=QUICK)

    def whitened(delta, precision):
        return np.einsum("si,sij,sj->s", delta, precision, delta)

    along = np.array([1.0, -2.0] if covariance in ("full", "tied") else [0.0, 1.0])
    own = np.arange(len(labels)), labels[:, 0]
    for values, dof in [
        (along @ precisions[:, 2] @ along / (along @ prior.scale @ along), prior.dof),
        (prior.beta * whitened(means[:, 1] - prior.mean, precisions[:, 1]), 2),
        (whitened(rows[:, 0] - means[own], precisions[own]), 2),
    ]:
        assert stats.kstest(values, stats.chi2(dof).cdf).pvalue > 1e-3
    assert np.allclose(precisions[:, 0], precisions[:, 1]) == (covariance == "tied")
    assert np.allclose(precisions[..., 0, 0], precisions[..., 1, 1]) == (covariance == "spherical")


@pytest.mark.parametrize("name", ["tied", "counts", "a vector of counts"])
def test_predictive_draws_use_the_named_variables(name):
    import arviz as az

    model, x, point = CASES[name]
    exposure = None if name == "tied" else np.arange(1.0, 6)
    posterior = az.from_dict(
        {"posterior": {k: np.tile(v, (1, 600, *[1] * v.ndim)) for k, v in point.items()}}
    )
    with ppmix.to_pymc(model, x, exposure=exposure):
        options = {"random_seed": 0, "compile_kwargs": {"mode": QUICK}}
        assert pm.sample_prior_predictive(2, **options).prior_predictive["x"].shape == (1, 2, *x.shape)
        rows = pm.sample_posterior_predictive(posterior, progressbar=False, **options)
    rows = rows.posterior_predictive["x"].values[0]
    mean = point["weights"] @ point["means" if name == "tied" else "rates"]
    expected = np.multiply.outer(np.ones(5) if exposure is None else exposure, mean)
    assert (abs(rows.mean(axis=0) - expected) < 4 * stats.sem(rows)).all()


def test_the_specs_import_nothing_of_ours_but_the_spec():
    imported = set()
    for path in (ROOT / "models").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add("ppmix" if node.level else node.module)
    assert {name for name in imported if name.startswith("ppmix")} == {"ppmix.spec"}


def test_one_module_imports_the_specs():
    sources = (ROOT / "ppmix").rglob("*.py")
    assert [path.name for path in sources if "from ppmix.models" in path.read_text()] == ["specs.py"]


@pytest.mark.parametrize("name", ["full", "counts"])
def test_vbs_elbo_is_the_mean_of_pymcs_density_over_q(name):
    """q is rebuilt here from VB's statistics by the textbook's formulas, and sampled with SciPy."""
    model, x, _ = CASES[name]
    fit, rng = ppmix.fit(model, x, "vb", seed=0), np.random.default_rng(1)
    sums, prior, d = fit.result.stats, model.prior, x.shape[1]
    q_weights, factors = stats.dirichlet(model.alpha + sums.n), []
    scores = np.tile(digamma(model.alpha + sums.n), (len(x), 1))
    for k, n in enumerate(sums.n):
        if name == "counts":
            a, b = prior.shape + n * sums.mean[k], prior.rate + n
            scores[:, k] += x @ (digamma(a) - np.log(b)) - (a / b).sum()
            factors.append(stats.gamma(a, scale=1 / b))
            continue
        beta, dof, gap = prior.beta + n, prior.dof + n, sums.mean[k] - prior.mean
        scatter = np.diag(sums.squares[k]) + sums.cross[k] + sums.cross[k].T
        scale = np.linalg.inv(
            np.linalg.inv(prior.scale) + scatter + prior.beta * n / beta * np.outer(gap, gap)
        )
        mean, log_det = prior.mean + n / beta * gap, digamma((dof - np.arange(d)) / 2).sum()
        distance = np.einsum("ni,ij,nj->n", x - mean, scale, x - mean)
        scores[:, k] += (log_det + np.linalg.slogdet(scale)[1] - d / beta - dof * distance) / 2
        factors.append((stats.wishart(dof, scale), mean, beta))
    log_r = scores - logsumexp(scores, axis=1, keepdims=True)
    logp = remove_value_transforms(ppmix.to_pymc(model, x, "latent")).compile_logp(mode=QUICK)

    def log_ratio():
        labels = (log_r + rng.gumbel(size=log_r.shape)).argmax(axis=1)
        point = {"labels": labels, "weights": q_weights.rvs(random_state=rng)[0]}
        log_q = log_r[np.arange(len(x)), labels].sum() + q_weights.logpdf(point["weights"])
        for factor in factors:
            if name == "counts":
                drawn = {"rates": factor.rvs(random_state=rng)}
                log_q += factor.logpdf(drawn["rates"]).sum()
            else:
                precision = factor[0].rvs(random_state=rng)
                normal = stats.multivariate_normal(factor[1], np.linalg.inv(factor[2] * precision))
                drawn = {"precisions": precision, "means": normal.rvs(random_state=rng)}
                log_q += factor[0].logpdf(precision) + normal.logpdf(drawn["means"])
            point |= {key: np.array([*point.get(key, []), value]) for key, value in drawn.items()}
        return logp(point) - log_q

    ratios = np.array([log_ratio() for _ in range(500)])
    assert stats.sem(ratios) < 0.2
    assert ratios.mean() == pytest.approx(fit.objective, abs=4 * stats.sem(ratios))
