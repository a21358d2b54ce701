"""Sets the precision of a function's matrix products and convolutions, whatever library wrote them."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

Tree = Any
Precision = Literal["float32", "tensorfloat32", "bfloat16"]

_PRODUCTS = ("dot_general", "conv_general_dilated")
# On several devices, the JAX that Colab has gives a convolution's gradient a sharding that `vmap` refuses.
_CANNOT_MAP_CONVOLUTIONS = jax.__version_info__ < (0, 8, 2)


def computed_in(precision: Precision, function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """Calls `function(*arguments)` in `precision`. Products that name a precision of their own keep it.

    For bfloat16 the traced function is rewritten, because CPUs and convolutions ignore JAX's setting.
    """
    rounds = precision == "bfloat16"
    with jax.default_matmul_precision(None if rounds else precision):  # By default, accelerators round.
        if not rounds and not (_CANNOT_MAP_CONVOLUTIONS and jax.sharding.get_abstract_mesh().axis_names):
            return function(*arguments)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        traced = _rewritten(traced, _mappable) if _CANNOT_MAP_CONVOLUTIONS else traced
        outputs = jaxpr_as_fun(_rewritten(traced, _rounded) if rounds else traced)(
            *jax.tree.leaves(arguments)
        )
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _rewritten(value: Any, change: Callable[[JaxprEqn], JaxprEqn]) -> Any:
    """Changes the products in a computation, or in a parameter that holds some, such as a loop's body."""
    if isinstance(value, JaxprEqn):
        if value.primitive.name in _PRODUCTS:
            return change(value)
        return value.replace(params={name: _rewritten(each, change) for name, each in value.params.items()})
    if isinstance(value, Jaxpr):
        return value.replace(eqns=[_rewritten(equation, change) for equation in value.eqns])
    if isinstance(value, ClosedJaxpr):
        return value.replace(jaxpr=_rewritten(value.jaxpr, change))
    return tuple(_rewritten(each, change) for each in value) if type(value) is tuple else value


def _mappable(equation: JaxprEqn) -> JaxprEqn:
    return equation.replace(params=equation.params | {"out_sharding": None})


def _rounded(equation: JaxprEqn) -> JaxprEqn:
    params, operands = equation.params, list[Any](variable.aval for variable in equation.invars)
    arrays: list[Any] = [*equation.invars, *equation.outvars]
    if params["precision"] is not None or any(array.aval.dtype != jnp.float32 for array in arrays):
        return equation

    @jax.jit
    def product(*wide: jax.Array) -> jax.Array:
        summed = params | {"preferred_element_type": jnp.dtype("float32")}
        return equation.primitive.bind(*(x.astype(jnp.bfloat16) for x in wide), **summed)

    (call,) = jax.make_jaxpr(product)(*operands).jaxpr.eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
