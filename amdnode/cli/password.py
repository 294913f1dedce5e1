import sys

import typer

from amdnode.support.errors import UserError

_SHORTEST = 12


def password() -> None:
    """Hash a password for a console user. It is asked for, or read from standard input."""
    from amdnode.support.passwords import hashed

    if sys.stdin.isatty():
        typed = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        typed = sys.stdin.readline().rstrip("\r\n")
    if len(typed) < _SHORTEST:
        raise UserError(f"Choose a password of at least {_SHORTEST} characters.")
    print(f'password_hash = "{hashed(typed)}"')
