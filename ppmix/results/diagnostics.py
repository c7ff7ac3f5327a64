"""What is wrong with a fit, or with a user's draws, and what to do about it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmix import text
from ppmix.data import as_data
from ppmix.inference.handwritten.priors import with_prior
from ppmix.inference.result import Finding, Result
from ppmix.results import adequacy, mixing
from ppmix.results.layout import read_draws
from ppmix.results.options import checked_seed
from ppmix.results.posterior import Posterior
from ppmix.results.reported import Reported
from ppmix.results.stationarity import drift_findings
from ppmix.spec import Arrays, Mixture

if TYPE_CHECKING:
    import pandas as pd

    from ppmix.results.fit import Fit

SEVERITIES = ("problem", "warning", "note")


@dataclass(repr=False)
class Diagnostics(Reported):
    """The findings, gravest first. Iterating gives them, and a healthy fit has none."""

    findings: list[Finding]
    names: list[str] = field(default_factory=list)  # the parameters, then the label-free quantities
    measures: Arrays = field(default_factory=dict)
    divergences: int = 0

    def __post_init__(self) -> None:
        self.findings = sorted(self.findings, key=lambda finding: SEVERITIES.index(finding.severity))

    @property
    def converged(self) -> bool:
        return all(finding.severity != "problem" for finding in self.findings)

    @property
    def codes(self) -> list[str]:
        return [finding.code for finding in self.findings]

    @property
    def table(self) -> "pd.DataFrame":
        """R-hat before and after relabelling, bulk and tail ESS and MCSE. Empty unless there are chains."""
        import pandas as pd

        return pd.DataFrame(self.measures, index=pd.Index(self.names, name="quantity"))

    def to_dict(self) -> dict[str, Any]:
        findings = [asdict(finding) for finding in self.findings]
        return {"converged": self.converged, "divergences": self.divergences, "findings": findings}

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    @property
    def findings_text(self) -> str:
        return "\n".join(text.paragraph(str(finding), f"{finding.severity.upper():8} ") for finding in self)

    def __repr__(self) -> str:
        return self.findings_text or "No findings."


def examine(fit: "Fit") -> Diagnostics:
    findings = fit.result.findings + adequacy.findings(fit)
    if fit.kind != "sampler":
        return Diagnostics(findings)
    names, measures = mixing.measure(fit.posterior)
    found = mixing.findings(
        fit.posterior,
        names,
        measures,
        budgeted=fit.method in ("gibbs", "collapsed") and "draws" not in fit.options,
    )
    return Diagnostics(
        findings + found, names, measures, int(np.sum(fit.posterior.sample_stats.get("diverging", 0)))
    )


def adopt(name: str, model: Mixture, data: Any, draws: Any, seed: int) -> "Fit":
    """A user's draws as a Fit whose method is `name`."""
    from ppmix.results.fit import Fit

    posterior = Posterior.of(model, data, *read_draws(name, draws, model, data))
    return Fit(model, "your draws", data, Result(), posterior, seed, {}, np.nan)


def diagnose(
    model: Mixture, x: Any, draws: Any, *, sample_weight: Any = None, exposure: Any = None, seed: Any = 0
) -> Diagnostics:
    """What is wrong with these draws?

    `draws` is a dict of (chain, draw, ...) arrays, a DataTree or a netCDF file, with `weights`, and `rates` or
    `means` and `covariances` (or `precisions`). Give the model the prior that the draws were made under.
    """
    data = as_data(model, x, sample_weight, exposure).in_memory("diagnose")
    fit = adopt("draws", with_prior(model, data), data, draws, checked_seed(seed))
    fit.result.findings += drift_findings(fit, prior_known=model.prior is not None)
    return fit.diagnostics
