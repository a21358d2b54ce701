"""Sets the precision of a function's matrix products and convolutions, whatever library wrote them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from sweep_jax.runs import Precision, Tree

_PRODUCTS = ("dot_general", "conv_general_dilated")


def computed_in(precision: Precision, function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """`function(*arguments)`. Products that name a precision of their own keep it.

    For bfloat16 the traced function is rewritten, because CPUs and convolutions ignore JAX's setting.
    """
    if precision == "float32":  # Left alone, accelerators would round.
        with jax.default_matmul_precision("float32"):
            return function(*arguments)
    with jax.default_matmul_precision(None):
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = jaxpr_as_fun(_rewritten(traced))(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _rewritten(value: Any) -> Any:
    """A computation, or a parameter that may hold some, such as a loop's body or a condition's branches."""
    if isinstance(value, Jaxpr):
        return value.replace(eqns=[_rounded(equation) for equation in value.eqns])
    if isinstance(value, ClosedJaxpr):
        return value.replace(jaxpr=_rewritten(value.jaxpr))
    return tuple(map(_rewritten, value)) if type(value) is tuple else value


def _rounded(equation: JaxprEqn) -> JaxprEqn:
    params, operands = equation.params, list[Any](variable.aval for variable in equation.invars)
    is_product = equation.primitive.name in _PRODUCTS and params["precision"] is None
    if not is_product or any(v.aval.dtype != jnp.float32 for v in (*equation.invars, *equation.outvars)):  # type: ignore[attr-defined]
        return equation.replace(params={name: _rewritten(value) for name, value in params.items()})

    @jax.jit
    def product(*wide: jax.Array) -> jax.Array:
        summed = params | {"preferred_element_type": jnp.dtype("float32")}
        return equation.primitive.bind(*(x.astype(jnp.bfloat16) for x in wide), **summed)

    (call,) = jax.make_jaxpr(product)(*operands).jaxpr.eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
