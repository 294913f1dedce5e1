from datetime import datetime
from typing import Annotated

import typer

from amdnode.cli.options import DAYS, DEFAULT_CONFIG, ConfigFile, open_ledger, operator
from amdnode.support.errors import UserError


def acknowledge(
    study: Annotated[str | None, typer.Argument(help="A Study Instance UID from the grader's list.")] = None,
    revision: Annotated[
        int | None, typer.Option(help="The revision that you saw. It is needed if the study has more than one.")
    ] = None,
    routine_before: Annotated[
        datetime | None, typer.Option(formats=DAYS, help="Instead, every routine referral listed before this day.")
    ] = None,
    by: Annotated[str | None, typer.Option(help="Who has seen it, for the audit trail; else your login.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Take a study off the grader's list. It records who has seen the study."""
    from amdnode.node.review import worklist

    if study and not routine_before:
        worklist.acknowledge(open_ledger(config)[1], study.strip(), by or operator(), revision)
        print("Acknowledged.")
    elif routine_before and not study:
        count = worklist.acknowledge_routine(open_ledger(config)[1], routine_before.timestamp(), by or operator())
        print(f"Acknowledged {count} routine referral(s).")
    else:
        raise UserError("Give either a study or --routine-before.")
