"""The exact posterior of a few rows, as a sum over all labellings. Uses SciPy and the spec, and nothing else."""

from functools import cache
from itertools import product

import numpy as np
from scipy.special import betaln, gammaln, logsumexp, multigammaln

from ppmix import PoissonMixture


def log_labels(model, counts):
    """log p(labels), given how many rows each component has."""
    counts, alpha = np.asarray(counts, float), model.alpha
    if model.weights == "dirichlet":
        whole = alpha * len(counts)
        return (
            gammaln(whole) - gammaln(whole + counts.sum()) + (gammaln(alpha + counts) - gammaln(alpha)).sum()
        )
    later = counts[::-1].cumsum()[::-1][1:]
    return (betaln(1 + counts[:-1], alpha + later) - betaln(1, alpha)).sum()


def _wishart_term(dof, inverse_scale, added, scatter):
    """The log of E[det(precision)^(added / 2) exp(-trace(precision scatter) / 2)] / (2 pi)^(added D / 2)."""
    d = len(inverse_scale)
    return (
        multigammaln((dof + added) / 2, d)
        - multigammaln(dof / 2, d)
        + dof / 2 * np.linalg.slogdet(inverse_scale)[1]
        - (dof + added) / 2 * np.linalg.slogdet(inverse_scale + scatter)[1]
        - added * d / 2 * np.log(np.pi)
    )


def log_rows(model, x, clusters, exposure=None):
    """log p(x | labels), where `clusters` lists the row numbers of each occupied component."""
    d = x.shape[1]
    if isinstance(model, PoissonMixture):
        a, b = model.prior.expanded(d)
        e, total = np.ones(len(x)) if exposure is None else exposure, 0.0
        for rows in map(list, clusters):
            shape = a + x[rows].sum(0)
            total += (a * np.log(b) - gammaln(a) + gammaln(shape) - shape * np.log(b + e[rows].sum())).sum()
            total += (x[rows] * np.log(e[rows, None]) - gammaln(x[rows] + 1)).sum()
        return total
    mean, scale = model.prior.expanded(d)
    beta, dof, inverse = model.prior.beta, model.prior.dof, np.linalg.inv(scale)
    total, parts = 0.0, []
    for rows in map(list, clusters):
        n, centred, gap = len(rows), x[rows] - x[rows].mean(0), x[rows].mean(0) - mean
        parts.append((n, centred.T @ centred + beta * n / (beta + n) * np.outer(gap, gap)))
        total += d / 2 * np.log(beta / (beta + n))
    if model.covariance == "tied":
        parts = [(sum(n for n, _ in parts), sum(scatter for _, scatter in parts))]
    for n, scatter in parts:
        if model.covariance == "diag":
            total += sum(_wishart_term(dof, inverse[[i]][:, [i]], n, scatter[i, i]) for i in range(d))
        elif model.covariance == "spherical":
            total += _wishart_term(dof, inverse[:1, :1], n * d, np.trace(scatter))
        else:
            total += _wishart_term(dof, inverse, n, scatter)
    return total


def labellings(model, x, exposure=None):
    """All K^N labellings (K^N, N), and log p(x, labels) for each."""
    x = np.asarray(x, float).reshape(len(x), -1)
    rows_term = cache(lambda clusters: log_rows(model, x, clusters, exposure))
    cluster_term = cache(lambda rows: log_rows(model, x, [rows], exposure))
    labels_term = cache(lambda counts: log_labels(model, counts))
    tied = getattr(model, "covariance", None) == "tied"
    labels, joint = list(product(range(model.k), repeat=len(x))), []
    for z in labels:
        members = [tuple(row for row, label in enumerate(z) if label == k) for k in range(model.k)]
        clusters = frozenset(filter(None, members))
        rows = rows_term(clusters) if tied else sum(map(cluster_term, clusters))
        joint.append(rows + labels_term(tuple(map(len, members))))
    return np.array(labels), np.array(joint)


def log_evidence(model, x, exposure=None):
    return logsumexp(labellings(model, x, exposure)[1])


def predictive(model, x, points, exposure=None):
    """The posterior predictive density at each point (with exposure 1): p(x, point) / p(x)."""
    x = np.asarray(x, float).reshape(len(x), -1)
    longer = None if exposure is None else np.append(exposure, 1.0)
    joint = [log_evidence(model, np.vstack([x, np.reshape(point, (1, -1))]), longer) for point in points]
    return np.exp(np.array(joint) - log_evidence(model, x, exposure))


def coclustering(model, x, exposure=None):
    """(N, N): the posterior probability that two rows share a component."""
    labels, joint = labellings(model, x, exposure)
    same = labels[:, :, None] == labels[:, None, :]
    return np.tensordot(np.exp(joint - logsumexp(joint)), same, 1)


def partitions(rows):
    """Every way to split a tuple of rows into clusters."""
    if not rows:
        yield []
        return
    for rest in partitions(rows[1:]):
        yield [rows[:1], *rest]
        for index, cluster in enumerate(rest):
            yield [*rest[:index], rows[:1] + cluster, *rest[index + 1 :]]


def cluster_counts(model, x):
    """p(number of clusters | x) at 0..N under the untruncated Dirichlet process, summed over all partitions."""
    x = np.asarray(x, float).reshape(len(x), -1)
    term = cache(lambda rows: log_rows(model, x, [rows]) + np.log(model.alpha) + gammaln(len(rows)))
    mass = np.zeros(len(x) + 1)
    for clusters in partitions(tuple(range(len(x)))):
        mass[len(clusters)] += np.exp(sum(map(term, clusters)))
    return mass / mass.sum()
