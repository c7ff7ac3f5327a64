"""Where results go: stdout, a report, a saved fit. Paths are checked before any work is done."""

import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ppmix import text
from ppmix.cli.options import option

PANEL = "Output"


@dataclass(frozen=True)
class Showing:
    report: Annotated[
        Path | None, option(PANEL, "Write a page that needs no network.", metavar="FILE.html")
    ] = None
    as_json: Annotated[bool, option(PANEL, "Print JSON in place of text.", "--json")] = False

    def show(self, result: Any, notes: list[str], *more: Any, **record: Any) -> None:
        """Print `notes`, the result and `more`; or, as JSON, the result's own record and `record`."""
        if self.as_json:
            from ppmix.results.records import plain

            extra = {name: part.to_dict() for name, part in record.items()} | {"input_notes": notes}
            print(json.dumps(plain(result.to_dict() | extra), indent=2, allow_nan=False))
        else:
            print(*filter(None, ["\n".join(map(text.paragraph, notes)), str(result), *more]), sep="\n\n")

    def write_report(self, result: Any) -> None:
        if self.report is not None:
            result.to_html(self.report)
            remark(f"Wrote the report to {self.report}.")


@dataclass(frozen=True)
class Saving:
    out: Annotated[Path | None, option(PANEL, "Save the fit, for predict and ArviZ.", metavar="FILE.nc")] = (
        None
    )
    rows: Annotated[
        bool | None, option(PANEL, "Whether the saved fit holds the data; by default, unless large.")
    ] = None

    def __post_init__(self) -> None:
        if self.out is not None and self.out.exists() and not (self.out.is_file() or self.out.is_dir()):
            raise ValueError(f"--out {self.out} is not an ordinary file, which a saved fit needs")

    def save(self, fit: Any) -> None:
        if self.out is not None:
            fit.save(self.out, rows=self.rows)
            remark(f"Saved the fit to {self.out}.")


def remark(line: str) -> None:
    print(text.paragraph(line), file=sys.stderr)


def check_paths(inputs: list[Path], **outputs: Path | None) -> None:
    """Refuse an output that cannot be written, or that is an input or another output."""
    taken = dict.fromkeys(inputs, "an input")
    for name, path in outputs.items():
        if path is None:
            continue
        real, said = Path(os.path.realpath(path)), f"--{name} {path}"
        for other, role in taken.items():
            if os.path.realpath(other) == str(real) or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(f"{said} would overwrite {role}; choose another name")
        taken[path] = f"--{name}"
        if path.is_dir():
            raise ValueError(f"{said} is a folder; name a file in it")
        if path.exists() and not path.is_file():  # a pipe or a device
            continue
        if not real.parent.is_dir():
            raise ValueError(f"{said} is in a folder that does not exist")
        if not _is_writable(real):
            raise ValueError(f"{said} cannot be written; choose another place")


def _is_writable(path: Path) -> bool:
    """An output is made beside its place and moved in, so its folder must take a new file."""
    try:
        with tempfile.TemporaryFile(dir=path.parent):
            return not path.exists() or os.access(path, os.W_OK)
    except OSError:
        return False
