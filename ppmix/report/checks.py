"""The reports of a comparison, a validation and a selection."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ppmix.report import recipe
from ppmix.report.fits import left_out, remark
from ppmix.report.page import Page, Picture, Remark, Table, Tone
from ppmix.report.tables import table_of
from ppmix.spec import GaussianMixture, PoissonMixture

if TYPE_CHECKING:
    from ppmix.checks.comparison import Comparison
    from ppmix.checks.selection import Selection
    from ppmix.checks.validation import Validation

VERDICTS: dict[str, Tone] = {"disagrees": "bad", "inconclusive": "doubt", "agrees": "good"}
LEADING = 10  # statistics of a validation that are shown unfolded


def _comparison_code(comparison: "Comparison") -> str:
    reference = comparison.fits[comparison.reference]
    methods = [name for name, fit in comparison.fits.items() if fit.method == name]
    options = {
        "methods": methods,
        "reference": comparison.reference,
        "seed": comparison.seed,
        **reference.options,
    }
    others = [name for name in comparison.fits if name not in methods]
    code = recipe.call_code("compare", comparison.model, reference.data, options)
    return code + f"\n# and others=, with your own draws under the names {others}" * bool(others)


def _comparison_pictures(comparison: "Comparison") -> list[Picture]:
    reference = comparison.fits[comparison.reference]
    pictures = [
        Picture("Each method's posterior", comparison.plot),
        Picture(f"The data, and the fit by {comparison.reference}", reference.plot),
    ]
    if any(each.correlation_pair for each in comparison.assessed.values()):
        pictures.append(Picture("The pair whose correlation is most wrong", comparison.plot_pair))
    if comparison.assessed:
        pictures.append(Picture("The bound against time", comparison.plot_bounds))
    return pictures


def _approximations(comparison: "Comparison") -> list[Table]:
    from ppmix.checks.approximations import table_rows

    if not comparison.assessed:
        return []
    evidence = " ".join(str(comparison.evidence or "The evidence was left out; see ppmix.evidence.").split())
    return [
        Table("Approximations", ["", *comparison.assessed], table_rows(comparison.assessed), caption=evidence)
    ]


def comparison_page(comparison: "Comparison") -> Page:
    reference = comparison.fits[comparison.reference]
    remarks = [
        Remark(VERDICTS[v.word], f"{name}: {v.word}.", v.reason) for name, v in comparison.judged.items()
    ]
    remarks += [Remark("plain", "Approximations:", comparison.advice)] * bool(comparison.advice)
    remarks += [remark(finding, who) for who, finding in comparison.shared_findings()] + left_out(
        reference.data
    )
    tones = {each.tone for each in remarks}
    against = f"Errors are in posterior sds of {comparison.reference}, and sd ratios are against it."
    return Page(
        f"{comparison.model.family.capitalize()} mixture, k={comparison.model.k}: methods compared",
        next((tone for tone in VERDICTS.values() if tone in tones), "plain"),
        comparison.headline,
        remarks,
        _comparison_pictures(comparison),
        [
            table_of("Methods", comparison.overview, f"Each method's worst figures. {against}"),
            *_approximations(comparison),
            table_of("Parameters", comparison.table.drop(columns="seconds"), against, folded=True),
        ],
        lambda: recipe.data_facts(reference.data) | recipe.run_facts(comparison.seed),
        partial(_comparison_code, comparison),
    )


def validation_page(validation: "Validation") -> Page:
    model, table = validation.model, validation.table.dropna(axis="columns", how="all")
    mixture = isinstance(model, GaussianMixture | PoissonMixture)
    labels = [name for name in ("update", "variable", "quantity", "test", "statistic") if name in table]
    caption = "The most telling come first. Under a right sampler z is near standard Normal."
    facts = {} if mixture else {"model": "PyMC, of " + ", ".join(rv.name for rv in model.basic_RVs)}
    facts |= {"calls": f"{validation.calls:,}", "level": f"{validation.level:g}"}
    return Page(
        "A sampler, checked",
        "good" if validation.passed else "bad",
        " ".join(["PASSED." if validation.passed else "FAILED.", *validation.findings]),
        [Remark("plain", "", note) for note in validation.notes],
        [Picture("The evidence", validation.plot)] if validation.paths or validation.ranks else [],
        [
            table_of("Statistics", table.head(LEADING).set_index(labels), caption),
            table_of("Further statistics", table.iloc[LEADING:].set_index(labels), folded=True),
        ]
        if labels
        else [],
        lambda: facts | recipe.run_facts(validation.seed),
        partial(recipe.model_code, model) if mixture else str,
    )


def _selection_code(selection: "Selection") -> str:
    """Every k of one structure shared its prior. A search over structures scaled one to the data for each."""
    model, tried = selection.model, sorted({each.model.k for each in selection.candidates})
    options: dict[str, Any] = {"k": tried, "seed": selection.seed}
    if selection.structures:
        options["covariance"] = selection.structures
        if len({each.model.prior for each in selection.candidates}) > 1:
            model = replace(model, prior=None)
    options |= {**selection.asked, "method": selection.method, **selection.options}
    return recipe.call_code("select", model, selection.data, options)


def selection_page(selection: "Selection") -> Page:
    caption = (
        "BIC and ICL are better low; the rest are in nats and better high. Occupied counts what VB fills."
    )
    return Page(
        f"{selection.model.family.capitalize()} mixture: how many components?",
        "good" if selection.decided else "doubt",
        selection.headline,
        [Remark("plain", "", note) for note in selection.notes] + left_out(selection.data),
        [
            Picture("The criteria", selection.plot),
            Picture("The data and the recommended fit", lambda: selection.fit.plot()),
        ],
        [table_of("Candidates", selection.table.dropna(axis="columns", how="all"), caption)],
        lambda: recipe.data_facts(selection.data) | recipe.run_facts(selection.seed),
        partial(_selection_code, selection),
    )
