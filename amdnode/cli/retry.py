from typing import Annotated

import typer

from amdnode.cli.options import DEFAULT_CONFIG, ConfigFile, open_ledger, operator


def retry(
    study: Annotated[str | None, typer.Argument(help="A Study Instance UID: analyse and send it again.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Queue refused results and failed analyses again."""
    from amdnode.node import overview

    settings, ledger = open_ledger(config)
    analyses, deliveries = overview.retry(ledger, settings, study, operator())
    print(f"Queued again: {analyses} analyses, {deliveries} deliveries.")
