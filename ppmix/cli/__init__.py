"""The `ppmix` command. Its exit status is 0 if all is well, 1 if a check failed, and 2 for bad input."""

import atexit
import gc
import io
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from ppmix.text import printable

BAD_INPUT, FAULT, INTERRUPTED, PIPE_CLOSED = 2, 3, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, by default the process's own, and return its exit status."""
    try:
        if arguments is None:
            _prepare_process()
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except OSError as error:
        return _refuse(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError:
        return _refuse(
            "out of memory; use fewer rows, components or draws, or a .npy file, which is not loaded whole"
        )
    except (ValueError, TypeError) as error:
        return _refuse(error)
    except Exception:  # Python's own status would be 1, which here is a verdict
        traceback.print_exc()
        return FAULT


def _run(arguments: list[str]) -> int:
    import typer

    from ppmix.cli.commands import app

    command = typer.main.get_command(app)
    try:
        with command.make_context("ppmix", arguments or ["--help"]) as context:
            status = command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    except typer.TyperException as error:
        return _refuse(f"{error.format_message().rstrip('.')}. See --help.")
    sys.stdout.flush()
    return status


def _refuse(reason: Any) -> int:
    print("ppmix:", printable(" ".join(str(reason).splitlines())), file=sys.stderr)
    return BAD_INPUT


def _prepare_process() -> None:
    def leave_if_interrupted(lost: Any) -> None:
        """Ctrl-C inside one of the compiler's callbacks would be printed and then ignored."""
        if isinstance(lost.exc_value, KeyboardInterrupt):
            os._exit(INTERRUPTED)
        sys.__unraisablehook__(lost)

    # Most of a short run is imports, whose objects the collector would visit again and again, and once more at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    sys.unraisablehook = leave_if_interrupted
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
