"""Which versions of torch the package works with. It leans on parts that torch does not promise."""

from __future__ import annotations

import re

from graphc._errors import Error

NEWEST = (2, 16)
OLDEST_TO_CHECK = (2, 6)


def require(purpose: str, oldest: tuple[int, int]) -> None:
    """Imports torch, and refuses a version that `purpose` has not been tested with."""
    wanted = "{}.{} to {}.{}".format(*oldest, *NEWEST) if oldest != NEWEST else "{}.{}".format(*NEWEST)
    try:
        import torch
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise Error(f"{purpose} needs torch {wanted}, and this Python has none: run `pip install torch`") from None
    version = tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2])
    if not oldest <= version <= NEWEST:
        cure = "upgrade torch" if version < oldest else "upgrade graphc, or install an older torch"
        raise Error(f"{purpose} works with torch {wanted}, and this is {torch.__version__}: {cure}")
