"""What gives a result its HTML report and its display in a notebook."""

import os


class Reported:
    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one file that needs no network: the verdict, pictures, tables, and how to reproduce them."""
        from ppmix.report import page_of

        page_of(self).write(path)

    def _repr_html_(self) -> str:
        from ppmix.report import page_of

        return page_of(self).fragment()
