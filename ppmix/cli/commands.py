"""The commands. Each returns its exit status."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import ppmix
from ppmix.cli.options import (
    Climbing,
    Method,
    Modelling,
    Reading,
    Sampling,
    Seed,
    Sticks,
    counts,
    given,
    split,
    with_groups,
)
from ppmix.cli.outputs import Saving, Showing, check_paths, remark
from ppmix.cli.scripts import Scripts, located
from ppmix.data import Data, as_data
from ppmix.data.files import Table
from ppmix.data.frames import column_notes
from ppmix.spec import Mixture

DEFAULT_RANGE, ROOMY_K = "1-8", 20

DataFile = Annotated[
    Path, Argument(metavar="DATA", help="A CSV, TSV, Parquet, Excel or .npy file; - reads text from stdin.")
]

app = Typer(
    add_completion=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("ppmix", version("ppmix"))
        raise Exit


@app.callback()
def _about(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Bayesian Gaussian and Poisson mixtures, checked against PyMC.

    Exit status: 0 fine, 1 a check failed, 2 bad input.
    """


@contextmanager
def _in_the_files_terms(table: Table) -> Iterator[None]:
    """The library counts rows from 0 and names keyword arguments; a command's user has a file and options."""
    try:
        yield
    except (ValueError, TypeError) as error:
        message = re.sub(
            r"(?<!')\brow (\d+)\b", lambda row: f"row {table.rows[int(row[1])]}", str(error), count=1
        )
        message = re.sub(r"""\b(method|covariance)=['"](\w+)['"]""", r"--\1 \2", message)
        message = re.sub(r"\b(prune|exposure)=", r"--\1", message.replace("sample_weight", "--weight"))
        raise ValueError(re.sub(r"^x has", "the file has", message)) from error


def _rows(path: Path, reading: Reading, modelling: Modelling, model: Mixture) -> tuple[Table, Data]:
    table = reading.read(path, columns=modelling.columns, weight=modelling.weight)
    with _in_the_files_terms(table):
        return table, as_data(model, table.x, table.weight, table.exposure)


@app.command()
@with_groups
def fit(
    path: DataFile,
    modelling: Modelling,
    sampling: Sampling,
    climbing: Climbing,
    reading: Reading,
    saving: Saving,
    showing: Showing,
    k: Annotated[
        int | None, Option("-k", help="The number of components. Without it, one of 1-8 is selected.")
    ] = None,
    method: Method = None,
    seed: Seed = None,
    prune: Annotated[
        bool, Option("--prune", help="Start em from -k (20) components and drop the needless.")
    ] = False,
    dirichlet_process: Sticks = False,
) -> int:
    """Fit a mixture by one method. Exits with 1 if it did not converge."""
    options = given(sampling, climbing) | ({"prune": True} if prune else {})
    if k is None and not (prune or dirichlet_process):
        return _select(path, DEFAULT_RANGE, modelling, reading, saving, showing, True, method, seed, options)
    check_paths([path], out=saving.out, report=showing.report)
    model = modelling.model(ROOMY_K if k is None else k, dirichlet_process)
    table, data = _rows(path, reading, modelling, model)
    with _in_the_files_terms(table):
        fitted = ppmix.fit(
            model, data, method or ("em" if prune else "gibbs"), seed=seed, progress=True, **options
        )
    saving.save(fitted)
    showing.show(
        fitted, table.notes + [f"No -k was given, so up to {ROOMY_K} components were allowed."] * (k is None)
    )
    showing.write_report(fitted)
    return int(not fitted.converged)


@app.command()
@with_groups
def compare(
    path: DataFile,
    k: Annotated[int, Option("-k", help="The number of components.")],
    modelling: Modelling,
    sampling: Sampling,
    reading: Reading,
    saving: Saving,
    showing: Showing,
    method: Annotated[
        list[str] | None, Option(metavar="A,B", help="The methods; by default gibbs, collapsed, vb and advi.")
    ] = None,
    reference: Annotated[
        str, Option(help="The sampler that they are held against, and that --out saves.")
    ] = "nuts",
    seed: Seed = None,
    dirichlet_process: Sticks = False,
) -> int:
    """Run several methods side by side. Exits with 1 unless every sampler agrees with the reference."""
    check_paths([path], out=saving.out, report=showing.report)
    model = modelling.model(k, dirichlet_process)
    table, data = _rows(path, reading, modelling, model)
    options = given(sampling) | ({"methods": split(method)} if method else {})
    with _in_the_files_terms(table):
        comparison = ppmix.compare(model, data, reference=reference, seed=seed, progress=True, **options)
    saving.save(comparison.fits[reference])
    showing.show(comparison, table.notes + column_notes(data.names, data.left_out))
    showing.write_report(comparison)
    agreed = all(verdict == "agrees" for verdict in comparison.verdicts.values())
    return int(not (agreed and comparison.fits[reference].converged))


@app.command()
@with_groups
def select(
    path: DataFile,
    modelling: Modelling,
    sampling: Sampling,
    climbing: Climbing,
    reading: Reading,
    saving: Saving,
    showing: Showing,
    k: Annotated[
        str, Option("-k", help="The numbers of components to try, such as 2,4,6-8.")
    ] = DEFAULT_RANGE,
    evidence: Annotated[
        bool | None, Option(help="Compute the evidence at full effort, or not at all.", show_default=False)
    ] = None,
    loo: Annotated[bool, Option("--loo", help="Add leave-one-out cross-validation.")] = False,
    method: Method = None,
    seed: Seed = None,
) -> int:
    """Recommend a number of components. --out saves that fit, made by --method."""
    options = given(sampling, climbing) | {"evidence": evidence, "loo": loo}
    return _select(path, k, modelling, reading, saving, showing, False, method, seed, options)


def _select(
    path: Path, k: str, modelling: Modelling, reading: Reading, saving: Saving, showing: Showing,
    for_fit: bool, method: str | None, seed: int | None, options: dict[str, Any],
) -> int:  # fmt: skip
    check_paths([path], out=saving.out, report=showing.report)
    model, tried = replace(modelling, covariance=None).model(1), counts(k)
    table, data = _rows(path, reading, modelling, model)
    structures = split(modelling.covariance) or None
    with _in_the_files_terms(table):
        selection = ppmix.select(
            model, data, tried, covariance=structures, method=method, seed=seed, progress=True, **options
        )
        fitted = selection.fit if for_fit or saving.out else None
    saving.save(fitted)
    if for_fit:
        said = f"No -k was given, so it was selected from {k}. {selection.headline} `ppmix select` shows why."
        showing.show(fitted, [*table.notes, said], selection=selection)
    else:
        notes = table.notes + column_notes(data.names, data.left_out)
        showing.show(
            selection, notes, *([str(fitted)] if fitted else []), **({"fit": fitted} if fitted else {})
        )
    showing.write_report(fitted if for_fit else selection)
    return int(fitted is not None and not fitted.converged)


@app.command()
@with_groups
def validate(
    step: Annotated[
        str, Argument(metavar="FILE.py:STEP", help="step(state, x, rng), or a dict of such updates.")
    ],
    showing: Showing,
    model: Annotated[
        str | None,
        Option(
            metavar="FILE.py:MODEL", help="A ppmix spec or a pm.Model; by default `model` in the step's file."
        ),
    ] = None,
    calls: Annotated[int | None, Option(help="Calls of the step before a pass.")] = None,
    max_seconds: Annotated[float | None, Option(help="Stop after this much CPU time; by default 13.")] = None,
    level: Annotated[float | None, Option(help="The chance of a false alarm; by default 0.001.")] = None,
    rows: Annotated[int | None, Option(help="Fix the number of simulated rows.")] = None,
    seed: Seed = None,
) -> int:
    """Test one sweep of your sampler against PyMC. Runs FILE.py, and exits with 1 if the step is wrong."""
    step_at = located(step, "step")
    model_at = located(model, "model") if model else (step_at[0], "model")
    check_paths([step_at[0], model_at[0]], report=showing.report)
    limits = {"calls": calls, "max_seconds": max_seconds, "level": level, "rows": rows}
    limits = {name: value for name, value in limits.items() if value is not None}
    with Scripts() as scripts, redirect_stdout(sys.stderr):  # whatever the user's code prints is no result
        validation = ppmix.validate(
            scripts.get(*model_at), scripts.get(*step_at), seed=seed, progress=True, **limits
        )
    showing.show(validation, [])
    showing.write_report(validation)
    return int(not validation.passed)


@app.command()
@with_groups
def predict(
    saved: Annotated[Path, Argument(metavar="FIT", help="A fit saved by --out or Fit.save.")],
    path: DataFile,
    reading: Reading,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Write here, and not to stdout.")] = None,
) -> int:
    """Write each row's label, probabilities and log-density as CSV."""
    from ppmix.cli.predictions import write_predictions

    check_paths([saved, path], out=out)
    fitted = ppmix.load(saved)
    if fitted.data.exposure is not None and reading.exposure is None:
        raise ValueError(
            "this fit has rates per unit of exposure; name the column that holds it with --exposure"
        )
    table = reading.read(path, features=fitted.data.names or ())
    with _in_the_files_terms(table):
        data = as_data(fitted.model, table.x, exposure=table.exposure, like=fitted.data)
    for note in table.notes + ["This fit had NOT converged, so doubt what it predicts."] * (
        not fitted.converged
    ):
        remark(note)
    write_predictions(fitted, data, table, out)
    return 0
