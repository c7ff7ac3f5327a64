"""`python -m ppmix`."""

from ppmix.cli import main

raise SystemExit(main())
