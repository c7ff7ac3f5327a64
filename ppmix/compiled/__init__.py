"""The tuned loops and the Numba plumbing under them. The mathematics is in `families` and `inference`."""
