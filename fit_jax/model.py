"""What the plan of runs asks of a method, and the table of one package's methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from fit_jax.data.dataset import Dataset
from fit_jax.settings import Configurable, Setting, declared
from sweep_jax import Method, Result, Run

Tree = Any
Weights = tuple[Tree, Tree]  # parameters and other state
BatchSize = Annotated[int | None, "The rows in a batch. 'auto' is each model's own."]
LearningRate = Annotated[float | None, "Adam's rate. 'auto' is each model's own.", "(0, inf)"]
WeightDecay = Annotated[float | None, "The decay of the weights. 'auto' is each model's own."]
Epochs = Annotated[int, "The most epochs to train. A run folder takes a higher number later.", "[1, 100000]"]


class Trial(NamedTuple):
    """One model to fit, under one seed. Trials that differ only in `traced` settings train side by side.

    A `Plan` fills in `prepared`, with what the model's `prepare` returns.
    """

    name: str
    seed: int
    model: "Model"
    data: Dataset
    traced: Mapping[str, float] = {}
    prepared: Any = None

    def applies(self, setting: str) -> bool:
        """Returns whether a setting has an effect on this trial."""
        return setting in self.model.settings() and (setting != "patience" or len(self.data.split.valid) > 0)


class Model(Configurable, ABC):
    """A method with its settings. It holds no weights and no data.

    One that the engine trains overrides `runs`, `method` and `sweep_arguments`.

    Args:
        name: The method's name.
        config: Its settings, and perhaps a `recipe` as an earlier call of `recipe` returned it.
        problem: What it must know of its data, as a frozen dataclass of its package.
    """

    seeded = True  # whether the seed changes what it learns
    is_control = False  # A command predicts with a control only if it was asked for nothing else.
    # Raise this whenever the same data and settings would give another model. A run folder that records
    # another revision still opens and predicts, but is not trained further.
    revision = 1

    def __init__(self, name: str, config: Mapping[str, Any], problem: Any) -> None:
        super().__init__(config)
        self.name, self.config, self.problem = name, config, problem

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.key() == other.key()

    def __hash__(self) -> int:
        return hash(self.key())

    def key(self, traced: Iterable[str] = ()) -> Hashable:
        """Returns all that runs must share to train side by side, if the `traced` settings are data."""
        static = {name: value for name, value in self.settings().items() if name not in traced}
        return type(self), self.name, repr([static, self.config.get("recipe")]), self.static_problem()

    def program_key(self, traced: Iterable[str] = ()) -> Hashable:
        """Returns the part of `key` that decides a compiled program."""
        return self.key([*traced, "epochs", "patience"])

    def numbers(self) -> dict[str, float]:
        """Returns the settings that a program can take as data. A zero stays out, as it may save work."""
        return {name: value for name, value in self.settings().items() if isinstance(value, float) and value}

    @classmethod
    def owners(cls, name: str) -> list[type]:
        """Returns the classes whose settings may apply to the method."""
        return [cls]

    def recipe(self) -> dict[str, Any]:
        """Returns what the method chooses where its settings leave the choice to it, in JSON's types."""
        return {}

    def check(self, data: Dataset) -> None:
        """Raises `ValueError` or `MemoryError` if the method cannot be fitted to the data."""

    def prepare(self, trial: Trial) -> Any:
        """Returns what `runs`, `sweep_arguments` and `fit` all need of the data, once for each trial."""

    def runs(self, trial: Trial) -> list[Run]:
        """Returns the runs that the engine trains for a trial. A closed-form method has none."""
        return []

    def method(self, **traced: Any) -> Method:
        """Returns the pure functions that the engine trains, for a run's settings."""
        raise NotImplementedError

    def sweep_arguments(self, trial: Trial) -> dict[str, Any]:
        """Returns the `Sweep`'s `data`, `epochs` and so on, and its `build` if that is not `method`.

        `trial` is the first of those that train side by side.
        """
        raise NotImplementedError

    def static_problem(self) -> Hashable:
        """Returns the part of the problem that decides the compiled program."""
        return self.problem

    @abstractmethod
    def fit(self, trial: Trial, results: Sequence[Result]) -> Weights:
        """Returns the weights, given the results of the trial's `runs`."""

    def exported(self, weights: Weights) -> Weights:
        """Returns the weights that a saved model needs."""
        return weights

    def attributes(self, weights: Weights, trial: Trial) -> dict[str, Any]:
        """Returns further fitted attributes for an estimator, which are saved with the model."""
        return {}


@dataclass(frozen=True)
class Family:
    """The methods of one package.

    Attributes:
        name: What its model files are marked with.
        models: Each method's class.
        problem: The class of its problems, which has `described` and `restored` for model files.
        migrations: By format, what converts a model file's description and weights to the next format.
        choices: For each setting that names an entry of a table, that table.
    """

    name: str
    models: Mapping[str, type[Model]]
    problem: Any
    migrations: Mapping[int, Callable[[dict[str, Any], Weights], tuple[dict[str, Any], Weights]]]
    choices: Mapping[str, Iterable[str]] = field(default_factory=dict)

    def create(self, method: str, config: Mapping[str, Any], problem: Any) -> Model:
        return self.models[method](method, config, problem)

    def settings(self, methods: Iterable[str] | None = None) -> dict[str, Setting]:
        """Returns the settings that those methods declare, by default all."""
        owners = (owner for name in methods or self.models for owner in self.models[name].owners(name))
        found = {name: setting for owner in owners for name, setting in declared(owner).items()}
        for name in found.keys() & self.choices.keys():
            found[name] = found[name]._replace(kind=Literal[tuple(self.choices[name])])
        return found
