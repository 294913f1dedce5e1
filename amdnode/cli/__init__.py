"""The command line. Each command imports its work when it runs, so that the others start quickly."""

import atexit
import gc
import sys

import typer

from amdnode import __version__
from amdnode.cli import (
    acknowledge,
    analyze,
    audit,
    backup,
    check,
    dataset,
    demo,
    evaluate,
    explain,
    find,
    forget,
    init,
    password,
    protocols,
    pull,
    register,
    results,
    retry,
    serve,
    status,
    train,
)
from amdnode.support.errors import UserError

# Typer's own tracebacks show local variables, which here hold patient data.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    init.init,
    serve.serve,
    check.check,
    status.status,
    retry.retry,
    acknowledge.acknowledge,
    pull.pull,
    find.find,
    results.results,
    audit.audit,
    backup.backup,
    backup.restore,
    forget.forget,
    password.password,
    analyze.analyze,
    explain.explain,
    protocols.protocols,
    dataset.dataset,
    register.register,
    evaluate.evaluate,
    train.train,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"amdnode {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    """Grades fundus photographs and OCT scans for AMD and diabetic retinopathy. Not a certified medical device."""


def _skip_last_collection() -> None:
    if "torch" not in sys.modules:  # whose compiler would report all that is left as leaked, after our last message
        gc.freeze()


def main() -> None:
    gc.set_threshold(50_000)  # by default it searches hundreds of times while the libraries load, and finds nothing
    atexit.register(_skip_last_collection)
    try:
        app(prog_name="amdnode")
    except UserError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error.filename or 'amdnode'}: {error.strerror or error}.")
