"""The PyMC specs. They read a spec and share nothing else with the hand-written methods."""
