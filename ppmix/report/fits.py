"""The reports of a fit and of its diagnostics."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ppmix.data import Data
from ppmix.data.frames import column_notes
from ppmix.inference.result import Finding
from ppmix.report import recipe
from ppmix.report.page import Page, Picture, Remark, Table, Tone
from ppmix.report.tables import table_of

if TYPE_CHECKING:
    from ppmix.results.diagnostics import Diagnostics
    from ppmix.results.fit import Fit

TONES: dict[str, Tone] = {"problem": "bad", "warning": "doubt", "note": "plain"}


def remark(finding: Finding, who: str = "") -> Remark:
    return Remark(
        TONES[finding.severity], finding.severity.capitalize() + f" ({who})" * bool(who) + ":", str(finding)
    )


def left_out(data: Data) -> list[Remark]:
    return [Remark("plain", "", note) for note in column_notes(data.names, data.left_out)]


def _tone(diagnostics: "Diagnostics") -> Tone:
    tones = {TONES[finding.severity] for finding in diagnostics}
    return "bad" if "bad" in tones else "doubt" if "doubt" in tones else "good"


def _mixing(diagnostics: "Diagnostics", folded: bool) -> list[Table]:
    caption = "R-hat should be under 1.01 once the draws are relabelled, and ESS over 400."
    return [table_of("Mixing", diagnostics.table, caption, folded)] if diagnostics.names else []


def diagnostics_page(diagnostics: "Diagnostics") -> Page:
    good = "Converged." if len(diagnostics) else "No findings."
    verdict = good if diagnostics.converged else "NOT converged."
    remarks = [remark(finding) for finding in diagnostics]
    return Page(
        "Diagnostics", _tone(diagnostics), verdict, remarks, tables=_mixing(diagnostics, folded=False)
    )


def _pictures(fit: "Fit") -> list[Picture]:
    has_rows = "x" in vars(fit.data)  # a fit may have been saved without them
    pictures = [Picture("The data and the fit", fit.plot)] * has_rows
    if fit.kind == "sampler":
        pictures.append(Picture("The chains", partial(fit.plot, "trace")))
    elif len(fit.history) > 1:
        pictures.append(Picture("The objective by iteration", partial(fit.plot, "history")))
    return pictures


def _facts(fit: "Fit") -> dict[str, str]:
    facts = recipe.data_facts(fit.data)
    if fit.kind == "sampler":
        facts["draws"] = "{:,} in each of {} chain(s)".format(*fit.posterior.order.shape[1::-1])
    if "prune" in fit.options and "k" not in fit.options:  # as in some saved fits
        facts["k"] = "is the number left after pruning; to repeat the run, give the k that it began with"
    return facts | recipe.run_facts(fit.seed)


def _code(fit: "Fit") -> str:
    from ppmix.results.fitting import METHODS

    if fit.method not in METHODS:  # a user's own draws
        return recipe.model_code(fit.model)
    options = {"method": fit.method, "seed": fit.seed, **fit.options}
    unpruned = replace(fit.model, k=options.pop("k", fit.model.k))
    return recipe.call_code("fit", unpruned, fit.data, options)


def fit_page(fit: "Fit") -> Page:
    diagnostics = fit.diagnostics
    # They are under "Mixing".
    summary = fit.summary().drop(columns=["ess_tail", "mcse_mean"], errors="ignore")
    caption = "" if fit.kind == "point" else "Posterior means, with 89% equal-tailed intervals."
    return Page(
        f"{fit.model.family.capitalize()} mixture by {fit.method}",
        _tone(diagnostics),
        fit.headline,
        [*map(remark, diagnostics), *left_out(fit.data)],
        _pictures(fit),
        [table_of("Parameters", summary, caption), *_mixing(diagnostics, folded=True)],
        partial(_facts, fit),
        partial(_code, fit),
    )
