"""Results as HTML: one file that needs no network, or a light fragment for a notebook."""

from collections.abc import Callable
from typing import Any

from ppmix.report.checks import comparison_page, selection_page, validation_page
from ppmix.report.fits import diagnostics_page, fit_page
from ppmix.report.page import Page

# By the name of the class, so that a fit's report imports none of the checks.
PAGES: dict[str, Callable[[Any], Page]] = {
    "Comparison": comparison_page,
    "Diagnostics": diagnostics_page,
    "Fit": fit_page,
    "Selection": selection_page,
    "Validation": validation_page,
}


def page_of(result: Any) -> Page:
    return next(PAGES[kind.__name__] for kind in type(result).__mro__ if kind.__name__ in PAGES)(result)
