from typing import Annotated

import typer

from amdnode.cli.options import DEFAULT_CONFIG, ConfigFile, open_ledger, operator
from amdnode.support.errors import UserError


def forget(
    patient_id: Annotated[str | None, typer.Argument(help="The Patient ID, letter for letter.")] = None,
    issuer: Annotated[str | None, typer.Option(help="Its Issuer of Patient ID, where several use that ID.")] = None,
    study: Annotated[list[str] | None, typer.Option(help="A Study Instance UID to erase; may be repeated.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Erase a patient from this node. Images, results, measurements and audit entries go; the PACS keeps its own."""
    from amdnode.cli.display import show_table
    from amdnode.node.ledger.forget import erase, studies_named, studies_of
    from amdnode.support import logs

    logs.configure()
    _, ledger = open_ledger(config)
    found = studies_named(ledger, study or [])
    if patient_id and patient_id.strip():
        found |= studies_of(ledger, patient_id.strip(), issuer)
    if not found:
        ledger.drop_old_pages()
        raise UserError("The node holds nothing under that. Give a Patient ID letter for letter, or --study UID.")
    rows = [{"study": uid, "result": "NOT YET DELIVERED" if owed else "nothing owed"} for uid, owed in found.items()]
    show_table("These studies will be erased for good", rows)
    if not yes:
        typer.confirm("Erase them?", abort=True)
    erase(ledger, set(found), operator())
    print(f"Erased {len(found)} {'study' if len(found) == 1 else 'studies'}.")
