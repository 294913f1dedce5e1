"""The error that a person can mend."""


class UserError(Exception):
    """Says what was wrong, where, and what to do next. The command line shows it without a traceback."""
