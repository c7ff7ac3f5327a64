"""Verdicts on samplers, on approximations and on the number of components."""
