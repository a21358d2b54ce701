"""The estimators and the binaries are two front ends to one path."""

import jax
import numpy as np
import pandas as pd
import pytest

from experiments.harness import flags
from experiments.mrlns.settings import BINARY as MRLNS
from experiments.nested_vae.settings import BINARY as NESTED_VAE
from fit_jax.data.splits import hold_out
from mrlns_jax import MRLNSClassifier, MRLNSRegressor
from nested_vae_jax import NestedVAE

RNG = np.random.default_rng(0)
LABEL = 5 * (np.arange(150) % 3)  # As text, 10 would come before 5.
VIEWS = {name: LABEL[:, None, None] / 5 + RNG.normal(size=(150, 2, 3)) for name in "abc"}
PART = np.repeat(["train", "test"], [120, 30])


def training(views):
    return {name: x[:120] for name, x in views.items()}


@pytest.mark.parametrize(
    ("kind", "method", "labels"),
    [
        (MRLNSClassifier, "mrlns", LABEL),
        pytest.param(MRLNSRegressor, "pns", LABEL + RNG.normal(size=150), marks=pytest.mark.slow),
        pytest.param(MRLNSRegressor, "lmf", LABEL + RNG.normal(size=150), marks=pytest.mark.slow),
        (MRLNSClassifier, "linear", LABEL),
    ],
    ids=["mrlns", "pns", "lmf", "linear"],
)
@pytest.mark.filterwarnings("ignore:These have no effect")
def test_an_mrlns_estimator_and_the_binary_predict_the_same(kind, method, labels, shell):
    np.savez("d.npz", **VIEWS, label=labels, part=PART)
    given = {"epochs": 4, "patience": 2, "batch_size": 16, "input_dropout": 0.1, "learning_rate": 0.01}
    shell(
        "mrlns --experiment=custom --data=d.npz --modalities=a,b,c --split=part --seeds=1 --nocontrols "
        + " ".join(
            f"--{name}={value}" for name, value in (given | {"methods": method, "weight_decay": 0.01}).items()
        )
    )
    model = kind(method, **given, settings={"weight_decay": 0.01}, random_state=0)
    model.fit(training(VIEWS), labels[:120])
    # The command refits on all of these rows, for as many epochs as were best.
    model.set_params(epochs=model.best_epoch_ + 1, validation_fraction=0).fit(training(VIEWS), labels[:120])
    shell("mrlns --mode=predict --data=d.npz --output=out.csv")
    written = pd.read_csv("out.csv")
    np.testing.assert_allclose(written.prediction, model.predict(VIEWS), atol=1e-4)
    if kind is MRLNSClassifier:
        np.testing.assert_allclose(written[["p_0", "p_5", "p_10"]], model.predict_proba(VIEWS), atol=1e-5)


@pytest.mark.parametrize("method", ["nested_vae_plus", "linear", "pca"])
@pytest.mark.filterwarnings("ignore:These have no effect")
def test_the_nested_vae_estimator_and_the_binary_give_the_same_codes(method, shell):
    """The code is narrower than the six inputs, since whitening a wider one magnifies rounding errors."""
    x, site, part = VIEWS["a"].reshape(150, -1), np.arange(150) % 2, PART.copy()
    train, test = hold_out(np.arange(120), LABEL, 0.2)
    part[test], part[hold_out(train, LABEL, 0.2)[1]] = "test", "valid"
    np.savez("d.npz", x=x, kind=LABEL, site=site, part=part)
    shell(
        "nested-vae --experiment=custom --data=d.npz --group=kind --domain=site --split=part --seeds=1 "
        f"--methods={method} --epochs=3 --hidden=8 --plus_latent=4"
    )("nested-vae --mode=predict --data=d.npz --output=out.csv")
    model = NestedVAE(method, epochs=3, hidden=(8,), settings={"plus_latent": 4}, random_state=0)
    model.fit(x[train], LABEL[train], site[train])  # The command refits on the validation rows too.
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col="id"), model.transform(x), atol=1e-4)
    assert NestedVAE.load(f"run/models/{method}.npz").threshold_ == pytest.approx(model.threshold_, abs=1e-4)
    if method == "nested_vae_plus":  # The code must hold the network's output, and not only its twin's.
        assert model._fitted.weights[1]["read_out"]["map"][:4].any()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (LABEL, [0, 5, 10]),
        (LABEL > 0, [False, True]),
        (np.char.zfill(LABEL.astype(str), 2), ["00", "05", "10"]),
    ],
    ids=["integers", "booleans", "leading zeros"],
)
@pytest.mark.parametrize("file", ["d.npz", "d.csv"])
def test_a_binarys_classifier_predicts_labels_of_the_users_type(labels, expected, file, shell):
    columns = {"a": LABEL + RNG.normal(0, 0.1, 150), "b": 1.0 * (LABEL == 5), "label": labels}
    np.savez("d.npz", **columns), pd.DataFrame(columns).to_csv("d.csv", index=False)
    shell(f"mrlns --experiment=custom --data={file} --modalities=a,b --methods=linear --nocontrols")
    model = MRLNSClassifier.load("run/models/linear.npz")
    assert [(type(c), c) for c in model.classes_.tolist()] == [(type(c), c) for c in expected]
    assert (model.predict(columns) == labels).all()


@pytest.mark.parametrize(("binary", "kind"), [(MRLNS, MRLNSClassifier), (NESTED_VAE, NestedVAE)])
def test_both_front_ends_offer_the_same_methods_and_settings(binary, kind):
    with pytest.raises(ValueError, match=f"one of {', '.join(binary.experiments['custom'].methods)}, not"):
        kind("other").fit(VIEWS["a"][:, 0], LABEL)
    with pytest.raises(ValueError, match="Choose from") as refusal:
        kind(settings={"other": 1}).fit(VIEWS["a"][:, 0], LABEL)
    offered = str(refusal.value).rstrip(".").partition(": ")[2].split(", ")
    assert offered == list(flags.resolve(binary, {"experiment": "custom"}).config())


def another_value(setting):
    if isinstance(setting.default, tuple) and isinstance(setting.default[0], str):
        return setting.default[:1]
    if isinstance(setting.default, bool | tuple):
        return (3,) if isinstance(setting.default, tuple) else not setting.default
    if isinstance(setting.default, str):
        return [option for option in setting.kind.__args__ if option != setting.default][-1]
    return 3 if setting.kind in (int, int | None) else 0.125


@pytest.mark.parametrize(
    ("binary", "kind", "method", "more", "used"),
    [
        (MRLNS, MRLNSClassifier, "linear", "--modalities=a", set()),
        (NESTED_VAE, NestedVAE, "pca", "--inputs=a --group=label", {"latent"}),
    ],
    ids=["mrlns", "nested-vae"],
)
def test_every_changed_setting_that_does_not_apply_is_named_in_a_warning(
    binary, kind, method, more, used, shell, rows_file
):
    changed = {name: another_value(setting) for name, setting in binary.family.settings().items()}
    command = f"{binary.name} --experiment=custom --data=rows.npz {more} --methods={method} --seeds=1"
    assert "no effect" not in shell(command + " --workdir=plain").err
    assert "no effect" not in shell(f"{binary.name} --flagfile=plain/config.flags --workdir=again").err
    shell(" ".join([command, *(f"--{name}={flags.as_text(value)}" for name, value in changed.items())]))
    (line,) = (line for line in shell.err.splitlines() if "no effect" in line)
    assert set(line.rstrip(".").partition("here: --")[2].split(", --")) == changed.keys() - used
    with pytest.warns(UserWarning, match="no effect") as caught:
        kind(method, settings=changed).fit(VIEWS["a"][:, 0], LABEL)
    assert set(str(caught[0].message).rstrip(".").partition(": ")[2].split(", ")) == changed.keys() - used


@pytest.mark.parametrize("name", [name for name in NESTED_VAE.family.models if name not in ("linear", "pca")])
def test_a_nested_vae_setting_is_in_use_exactly_if_it_changes_the_computation(name):
    """tests/mrlns_jax/test_model.py does the same for MRLNS."""
    family, key = NESTED_VAE.family, jax.random.key(0)
    problem = family.problem((8, 8), "bernoulli", 3, 100)
    batch = {"x": np.zeros((2, 4, 8, 8), "f4"), "group": np.zeros((2, 4), "i4")}

    def traced(config):
        model = family.create(name, {"network": "mlp", "hidden": (2,)} | config, problem)
        method = model.method()

        def everything(key, batch):
            params, state = method.init(key, batch)
            loss = method.loss(params, state, batch, key, 1)
            update = method.optimizer.update(params, method.optimizer.init(params), params)
            return loss, update, model.transform(params, state, batch["x"][0])

        return str(jax.make_jaxpr(everything)(key, batch))

    in_use = set(family.create(name, {"network": "mlp"}, problem).settings())
    changed = {n: another_value(setting) for n, setting in family.settings().items()}
    base, engines = traced({}), {"epochs", "batch_size", "precision", "plus_twin", "strength"}
    assert traced({n: value for n, value in changed.items() if n not in in_use}) == base
    common = set(family.settings(["beta_vae"])) - {"latent"} if name != "beta_vae" else set()
    assert [n for n in in_use - engines - common if traced({n: changed[n]}) == base] == []
