"""What graphc raises."""


class Error(Exception):
    """The base of all that graphc raises."""

    __module__ = "graphc"
