from typing import Annotated

import typer

from amdnode.cli.options import DEFAULT_CONFIG, ConfigFile, open_ledger, operator


def acknowledge(
    study: Annotated[str, typer.Argument(help="A Study Instance UID from the grader's list.")],
    by: Annotated[str | None, typer.Option(help="Who has seen it, for the audit trail; else your login.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Take a study off the grader's list. It records who has seen the study."""
    from amdnode.node.review import worklist

    worklist.acknowledge(open_ledger(config)[1], study.strip(), by or operator())
    print("Acknowledged.")
