"""The exceptions. Bad rows are never exceptions: they are data, in `issues`."""


class Error(Exception):
    """This is the base of everything this package raises on purpose. The message is one line for the user."""


class InputError(Error):
    """The input cannot be read at all."""


class OutputError(Error):
    """The output cannot be written, or writing it would destroy something."""


class UsageError(Error, ValueError):
    """An argument makes no sense for this data."""


class CheckError(Error):
    """The input failed a check that was asked for, so nothing was written. The command line exits with 1."""
