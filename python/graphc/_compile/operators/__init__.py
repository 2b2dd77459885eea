"""Torch's operators in graphc's, one family a file. `table` says how a rule is written."""

from graphc._compile.operators import (
    creation,
    index,
    layers,
    losses,
    pointwise,
    products,
    recurrent,
    reductions,
    shapes,
)

__all__ = ["creation", "index", "layers", "losses", "pointwise", "products", "recurrent", "reductions", "shapes"]
