"""The families of experts that `mrlns_plus` fuses, by name."""

from mrlns_jax.experts.base import Expert
from mrlns_jax.experts.boosting import Boosting
from mrlns_jax.experts.forest import Forests
from mrlns_jax.experts.kernel import KernelRidge
from mrlns_jax.experts.linear import LinearRidge
from mrlns_jax.experts.network import NetworkExpert

EXPERTS: dict[str, type[Expert]] = {
    "networks": NetworkExpert,
    "linear": LinearRidge,
    "kernel": KernelRidge,
    "trees": Forests,
    "boosting": Boosting,
}
