"""`ppmix.compare`: several methods on one model, side by side, each held against a reference."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmix import progress as reports
from ppmix import text
from ppmix.checks.agreement import Verdict, judge
from ppmix.checks.approximations import Assessment, advise, as_text, assess, quick_evidence
from ppmix.checks.evidence import Evidence
from ppmix.data import as_data
from ppmix.inference.handwritten.priors import with_prior
from ppmix.inference.result import Finding
from ppmix.results import records, relabel, summary
from ppmix.results.diagnostics import adopt
from ppmix.results.fit import KINDS, Fit
from ppmix.results.fitting import METHODS, fit, method_named
from ppmix.results.options import checked_options, checked_seed, options_of
from ppmix.results.reported import Reported
from ppmix.spec import Mixture, one_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

DEFAULT_METHODS = ("gibbs", "collapsed", "vb", "advi", "nuts")
MOST_LINES = 40


@dataclass(eq=False, repr=False)
class Comparison(Reported):
    """`fits` share one prior and one numbering of the components."""

    fits: dict[str, Fit]
    reference: str
    judged: dict[str, Verdict]
    seed: int

    @property
    def model(self) -> Mixture:
        return self.fits[self.reference].model

    @property
    def verdicts(self) -> dict[str, str]:
        """ "agrees", "disagrees" or "inconclusive", for each sampler but the reference."""
        return {name: verdict.word for name, verdict in self.judged.items()}

    @property
    def _judged_names(self) -> list[str]:
        posterior = self.fits[self.reference].posterior
        return list(compress(posterior.scalars.names, posterior.meaningful))

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each parameter and method. `error_in_sd` and `sd_ratio` are against the reference."""
        import pandas as pd

        tables, reference = {}, self.fits[self.reference].summary()
        for name, each in self.fits.items():
            table = each.summary().rename(columns={"estimate": "mean"}).reindex(reference.index)
            table = table.reindex(columns=["mean", "sd", "eti89_lb", "eti89_ub", "ess_bulk", "r_hat"])
            sd = reference["sd"].where(reference["sd"] > 0)
            error, ratio = (table["mean"] - reference["mean"]) / sd, table["sd"] / sd
            tables[name] = table.assign(error_in_sd=error, sd_ratio=ratio, seconds=each.seconds)
        return pd.concat(tables, names=["method"]).swaplevel().loc[list(reference.index)]

    @cached_property
    def overview(self) -> "pd.DataFrame":
        """A row for each method, with its worst figures over the parameters that mean something."""
        table = self.table[self.table.index.get_level_values("parameter").isin(self._judged_names)]
        worst = (
            table.assign(error_in_sd=table["error_in_sd"].abs())
            .groupby(level="method")
            .agg(
                ess_bulk=("ess_bulk", "min"),
                r_hat=("r_hat", "max"),
                error_in_sd=("error_in_sd", "max"),
                least_sd_ratio=("sd_ratio", "min"),
                most_sd_ratio=("sd_ratio", "max"),
            )
        )
        return worst.reindex(list(self.fits)).assign(seconds=[each.seconds for each in self.fits.values()])

    @cached_property
    def evidence(self) -> Evidence | None:
        """log p(x), from a short run. None where it would be slow, or the sample weights are not whole."""
        return quick_evidence(self.fits[self.reference])

    @cached_property
    def assessed(self) -> dict[str, Assessment]:
        return {
            name: assess(each, self.fits[self.reference], self.overview.loc[name], self.evidence)
            for name, each in self.fits.items()
            if each.kind == "approximation"
        }

    @cached_property
    def approximations(self) -> "pd.DataFrame":
        """A row for each approximation: its bounds, the parts of its KL gap, its errors, Pareto k and times."""
        import pandas as pd

        rows, index = list(map(asdict, self.assessed.values())), pd.Index(self.assessed, name="method")
        return pd.DataFrame(rows, index, [field.name for field in fields(Assessment)])

    @property
    def advice(self) -> str:
        """Which approximation to trust on these data, and what each gets wrong. Empty if none was run."""
        return advise(self.assessed, self.fits[self.reference])

    def plot(self) -> "Figure":
        """Each method's marginal densities, over the reference's."""
        from ppmix.plots.approximations import plot_margins

        return plot_margins(self)

    def plot_pair(self, a: str | None = None, b: str | None = None) -> "Figure":
        """Contours of two parameters, named as in `table`. By default, those whose correlation is most wrong."""
        from ppmix.plots.approximations import plot_pair

        return plot_pair(self, a, b)

    def plot_bounds(self) -> "Figure":
        """The ELBO against wall time. VB, Gibbs and collapsed Gibbs are run again, briefly, from one plain start."""
        from ppmix.plots.approximations import plot_bounds

        return plot_bounds(self)

    @property
    def headline(self) -> str:
        groups = {
            word: [n for n, v in self.verdicts.items() if v == word]
            for word in ("disagrees", "inconclusive", "agrees")
        }
        sentences = {
            "disagrees": f"DISAGREES with {self.reference}",
            "inconclusive": f"Inconclusive against {self.reference}",
            "agrees": f"Agrees with {self.reference}",
        }
        said = [f"{sentences[word]}: {', '.join(names)}." for word, names in groups.items() if names]
        return " ".join(said) or f"Held against {self.reference}."

    def to_dict(self) -> dict[str, Any]:
        """The verdicts, each method's worst figures and each fit, ready for JSON."""
        record = {
            "headline": self.headline,
            "reference": self.reference,
            "verdicts": self.verdicts,
            "reasons": {name: verdict.reason for name, verdict in self.judged.items()},
            "seed": self.seed,
            "overview": self.overview.to_dict("index"),
            "fits": {name: each.to_dict() for name, each in self.fits.items()},
        }
        return records.plain(record)

    def _overview_text(self) -> str:
        rows = []
        for name, row in self.overview.iterrows():
            shown = [("{:.2f}", row.seconds), ("{:.0f}", row.ess_bulk), ("{:.3f}", row.r_hat)]
            if name != self.reference:
                shown += [
                    ("{:.2f}", row.error_in_sd),
                    (f"{{:.2f}}-{row.most_sd_ratio:.2f}", row.least_sd_ratio),
                ]
            cells = [form.format(value) if np.isfinite(value) else "-" for form, value in shown]
            rows.append([name, *cells, *["-"] * (5 - len(cells))])
        return text.table(
            ["method", "seconds", "least ess", "worst r_hat", "worst error/sd", "sd ratio"], rows
        )

    def _means_text(self) -> str:
        """Posterior means, four methods to a table."""
        blocks = []
        others = [name for name in self.fits if name != self.reference]
        names = self._judged_names
        for at in range(0, len(others) * bool(names), 4):
            methods, rows = [self.reference, *others[at : at + 4]], []
            for name in names[:MOST_LINES]:
                table = self.table.loc[name]
                sd = table["sd"][self.reference]
                rows.append(
                    [summary.short(name), f"{sd:#.2g}", *(text.number(table["mean"][m], sd) for m in methods)]
                )
            blocks.append(text.table(["posterior mean", "sd", *methods], rows))
        return "\n\n".join(blocks)

    def shared_findings(self) -> list[tuple[str, Finding]]:
        """The methods and their finding. A warning is given once for all that made it, and notes are left out."""
        said: dict[tuple[str, str], tuple[list[str], Finding]] = {}
        for name, each in self.fits.items():
            for finding in each.diagnostics:
                if finding.severity != "note":
                    key = (finding.code, name if finding.severity == "problem" else "")
                    said.setdefault(key, ([], finding))[0].append(name)
        return [(", ".join(names), finding) for names, finding in said.values()]

    def __str__(self) -> str:
        verdicts = "\n".join(
            text.paragraph(
                f"{name} {v.word}. {v.reason}".replace(" inconclusive.", " is inconclusive.", 1), "  "
            )
            for name, v in self.judged.items()
        )
        parts = [
            text.paragraph(self.headline) + "\n" + verdicts,
            self._overview_text(),
            self._means_text(),
            as_text(self.assessed, self.evidence) if self.assessed else "",
            text.paragraph(self.advice),
            "\n".join(
                text.paragraph(f"{who}: {f}", f"{f.severity.upper():8} ") for who, f in self.shared_findings()
            ),
        ]
        return "\n\n".join(part.rstrip() for part in parts if part)

    def __repr__(self) -> str:
        return f"<Comparison: {text.printable(self.headline)}>"


def compare(
    model: Mixture,
    x: Any,
    methods: Sequence[str] = DEFAULT_METHODS,
    *,
    others: Mapping[str, Any] | None = None,
    reference: str = "nuts",
    sample_weight: Any = None,
    exposure: Any = None,
    seed: int | np.random.Generator | None = None,
    progress: bool | None = None,
    chains: int | None = None,
    draws: int | None = None,
    tune: int | None = None,
    cores: int | None = None,
) -> Comparison:
    """Fit by each of `methods` and by the `reference` sampler, and say whether the samplers agree with it.

    `others` maps names to your own draws: dicts of (chain, draw, ...) arrays, DataTrees or netCDF files. Give the
    model the prior that they were made under. `chains`, `draws` and `tune` go to the samplers.
    """
    data, seed = as_data(model, x, sample_weight, exposure).in_memory("compare"), checked_seed(seed)
    one_of("reference", reference, tuple(name for name in METHODS if name not in KINDS))
    names = list(dict.fromkeys([*([methods] if isinstance(methods, str) else methods), reference]))
    if not isinstance(others, Mapping | None):
        raise TypeError('others must map names to draws, such as {"mine": draws}')
    if clash := set(others or ()) & set(names):
        raise ValueError(f"others has the name {clash.pop()!r}, which is one of the methods; rename it")
    sampling, options = {"chains": chains, "draws": draws, "tune": tune}, {}
    for name in names:
        given = {"cores": cores} | (sampling if "chains" in options_of(method_named(name)) else {})
        options[name] = checked_options(name, method_named(name), given, model, data)
    with reports.reporting(progress):
        shared = with_prior(model, data)
        theirs = {
            str(name): adopt(f"others[{name!r}]", shared, data, each, seed)
            for name, each in (others or {}).items()
        }
        fits = {name: fit(shared, data, name, seed=seed, **options[name]) for name in names} | theirs
    pivot = relabel.typical(fits[reference].posterior.draws)
    fits = {name: each.matched_to(pivot) for name, each in fits.items()}
    samplers = [name for name, each in fits.items() if each.kind == "sampler" and name != reference]
    judged = {name: judge(fits[name], fits[reference], len(samplers)) for name in samplers}
    for name in theirs if model.prior is None else ():
        if judged[name].word == "disagrees":
            caveat = " The model has no prior, so ppmix used its default: give it the one that you used."
            judged[name] = Verdict("disagrees", judged[name].reason + caveat)
    comparison = Comparison(fits, reference, judged, seed)
    with reports.reporting(progress):
        _ = comparison.assessed  # now, while the caller's choice of progress holds
    return comparison
