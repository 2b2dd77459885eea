"""What graphc raises."""


class Error(Exception):
    """The base of all that graphc raises."""

    __module__ = "graphc"


class CheckFailed(Error):
    """A running step met a value that it cannot go on with. Nothing has changed."""


class IndexOutOfRange(CheckFailed, IndexError):
    """A running step met an index out of range. Nothing has changed."""


class Unsupported(Error):
    """graphc cannot compile an operation with these arguments."""


class StepWarning(UserWarning):
    """A compiled step probably does not learn what was meant, or runs slower than it could."""

    __module__ = "graphc"
