"""For your own test suite."""

from typing import Any

from ppmix.checks.validation import Validation
from ppmix.checks.validation.run import validate


def assert_valid(model: Any, step: Any, *, seed: int = 0, **options: Any) -> Validation:
    """Run `ppmix.validate`, and raise its verdict as an AssertionError if the step fails."""
    __tracebackhide__ = True
    result = validate(model, step, seed=seed, **options)
    if not result.passed:
        raise AssertionError(f"\n{result}") from (result.crash.error if result.crash else None)
    return result
