import json
from typing import Annotated

import typer

from amdnode.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, open_ledger, operator
from amdnode.support.errors import UserError


def find(
    text: Annotated[
        list[str], typer.Argument(help="A name, patient ID or accession number, or part of one; or a UID.")
    ],
    most: Annotated[int, typer.Option(min=1, help="Show at most this many, latest first.")] = 100,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Find studies, and say what became of each."""
    from amdnode.cli.display import err, say, show_table
    from amdnode.node.overview import deliveries_of
    from amdnode.node.review import search

    settings, ledger = open_ledger(config)
    with ledger.writing() as session:
        session.add(ledger.event("searched", operator(), None))
    found = []
    with ledger.reading() as session:
        rows = search.find(session, " ".join(text), most=most + 1)
        for row in rows[:most]:
            study, deliveries = row.study, deliveries_of(session, settings, row.study)
            found.append(
                {
                    "patient_name": study.patient_name,
                    "patient_id": study.patient_id,
                    "accession": study.accession,
                    "study_date": study.date,
                    "referral": row.signed.referral if row.signed else row.referral,
                    "state": row.state,
                    "deliveries": ", ".join(dict.fromkeys(f"{one.destination}: {one.state}" for one in deliveries)),
                    "study": study.uid,
                }
            )
    if as_json:
        print(json.dumps(found))
    elif not found:
        raise UserError("No study matches. If it was sent, `amdnode status` lists the senders and objects turned away.")
    else:
        show_table(f"{len(found)} {'study' if len(found) == 1 else 'studies'}", found)
    if len(rows) > most:
        say(f"More than {most} studies match. Narrow the search, or raise --most.", err)
