"""What graphc raises."""


class Error(Exception):
    """The base of all that graphc raises."""

    __module__ = "graphc"


class CheckFailed(Error):
    """A running step met a value that it cannot go on with. Nothing has changed."""


class IndexOutOfRange(CheckFailed, IndexError):
    """A running step met an index out of range. Nothing has changed."""


class OtherBranch(CheckFailed):
    """A running step's values lead another way than those that it was traced with. Nothing has changed."""


class Overlap(Error):
    """A step is given two tensors that share memory, and would change one of them."""


class Unsupported(Error):
    """graphc cannot compile an operation with these arguments."""


class StepWarning(UserWarning):
    """A compiled step probably does not learn what was meant, or runs slower than it could."""

    __module__ = "graphc"
