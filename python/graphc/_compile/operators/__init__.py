"""Torch's operators in graphc's, one family a file. `table` says how a rule is written."""

from graphc._compile.operators import (  # noqa: F401
    bits,
    counting,
    creation,
    ctc,
    gamma,
    images,
    index,
    layers,
    linalg,
    losses,
    order,
    pointwise,
    products,
    recurrent,
    reductions,
    scatters,
    shapes,
    special,
)
