"""The `config` attribute of a backbone. Each model declares its own settings; see `fit_jax.settings`."""

from typing import Any

from fit_jax.settings import declared


class Config(dict[str, Any]):
    """A dictionary of settings that can also be read as attributes. A missing one gives its default."""

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            from mrlns_jax.methods import setting_owners  # The models import this module.

            defaults = {n: s.default for owner in setting_owners("mrlns") for n, s in declared(owner).items()}
            if name in self or name in defaults:
                return (defaults | self)[name]
        raise AttributeError(f"There is no setting {name!r}.")
