"""What is known of torch's functions by name. One that is not named here is recorded all the same."""

from __future__ import annotations

from typing import Any, NamedTuple

_KINDS = {
    "add": "add",
    "subtract": "sub subtract rsub",
    "scale": "mul multiply div divide true_divide truediv neg negative",
    "blend": "lerp",
    "rearrange": "view reshape flatten squeeze unsqueeze contiguous clone to type float double half bfloat16 cpu cuda "
    "view_as reshape_as type_as",
    "transpose": "t T mT transpose permute",
    "detach": "detach data item tensor as_tensor",
    "probabilities": "softmax sigmoid",
    "log_softmax": "log_softmax",
    "distance": "mse_loss l1_loss smooth_l1_loss huber_loss poisson_nll_loss gaussian_nll_loss",
    "logit_loss": "cross_entropy binary_cross_entropy_with_logits",
    "likelihood_loss": "nll_loss",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
# They neither make a tensor nor change one, or are seen elsewhere.
_INERT = frozenset(
    "shape size dim ndim numel nelement dtype device layout stride len hash repr format requires_grad is_leaf grad_fn "
    "is_cuda is_cpu is_meta is_sparse is_nested is_contiguous is_floating_point is_complex element_size data_ptr "
    "bool int index tolist _version _base backward grad set_requires_grad requires_grad_ _set_grad_enabled".split()
)
_HOOKS = frozenset(["register_hook", "retain_grad", "register_post_accumulate_grad_hook"])


class Function(NamedTuple):
    name: str
    kind: str
    role: str
    """`call`, `inert`, `hook`, `number`, `get_grad`, `set_grad` or `set_data`."""
    reads: int | None
    """How many of its tensors it reads the values of, if not all."""
    negates: bool = False
    """It has a negative factor, as weight decay by hand has and a soft update has not."""


def describe(function: Any) -> Function:
    name = getattr(function, "__name__", type(function).__name__)
    if name in ("__get__", "__set__", "__delete__"):
        owner = function.__self__
        field = getattr(owner, "__name__", None) or owner.fget.__name__
        if field in ("grad", "_grad"):
            return Function(field, "other", "get_grad" if name == "__get__" else "set_grad", None)
        if name != "__get__":
            return Function(field, "other", "set_data" if field == "data" else "inert", None)
        name = field
    if name in ("item", "__float__"):
        return Function(name.strip("_"), "detach", "number", None)
    if name.startswith("__"):
        name = name.strip("_")
        name = {"radd": "add", "rmul": "mul", "iadd": "add_", "isub": "sub_", "imul": "mul_"}.get(name, name)
    kind = _KIND_OF.get(name.removesuffix("_"), "other")
    role = "inert" if name in _INERT else "hook" if name in _HOOKS else "call"
    is_factory = name.endswith("_like") or (name.startswith("new_") and name != "new_tensor")
    reads = 0 if is_factory else 1 if kind in ("rearrange", "transpose") or name == "expand_as" else None
    return Function(name, kind, role, reads, name.startswith("neg"))
