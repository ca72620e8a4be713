"""The one error that users see as a message."""


class UsageError(Exception):
    """The call or a case file is at fault, never the submission. Exit status 2."""
