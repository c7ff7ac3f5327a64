"""`ppmix.evidence`: log p(x), with the labels and the parameters summed out over all K! modes."""

from ppmix.checks.evidence.estimate import Evidence, evidence

__all__ = ["Evidence", "evidence"]
