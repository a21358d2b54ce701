"""What a report says and draws, for data whose answers are planted, and what the demo prints."""

import html
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experiments import demo
from experiments.harness import report
from experiments.mrlns import titles, verdicts
from mrlns_jax import sentiment_metrics
from mrlns_jax.controls.base import Control

RNG = np.random.default_rng(0)
KIND, BATCH = np.arange(120) % 3, np.arange(120) // 3 % 2
PART = np.repeat(["train", "valid", "test"], [72, 24, 24])
NAMES = np.array(["<script>", r"$\nosuch$", "猫"])
MRLNS = "mrlns --experiment=custom --data=d.npz --modalities=a,b --split=part --seeds=1 --methods=linear"
NESTED = "nested-vae --experiment=custom --data=d.npz --split=part --seeds=1 --methods=linear,pca"
CELLS = 3 * RNG.normal(size=(3, 6))[KIND] + 6 * RNG.normal(size=(2, 6))[BATCH] + RNG.normal(size=(120, 6))


@pytest.fixture
def panels(monkeypatch):
    """The axes of every figure that a report saves, by their titles."""
    found, png = {}, report._png

    def noting(figure):
        found.update({axis.get_title("left"): axis for axis in figure.axes})
        return png(figure)

    monkeypatch.setattr(report, "_png", noting)
    return found


def scores(axis):
    return {line.get_label(): line.get_xdata()[0] for line in axis.lines}


def page():
    return Path("run/report.html").read_text("utf-8")


def first_screen():
    """The opening sentences, and the names of the pictures beside them."""
    opening = page().partition('<section class="opening">')[2].partition("</section>")[0]
    return list(map(html.unescape, re.findall("<p>(.*)</p>", opening))), re.findall(r' id="(\w+)"', opening)


def test_a_classifiers_report_opens_with_the_answer_and_draws_the_test_rows(shell, panels):
    """Half the rows of the first class carry the second's signal, and no other row misleads."""
    shown = KIND.copy()
    shown[::6] = 1
    a, b = np.eye(3)[shown], np.repeat(RNG.normal(size=(20, 2)), 6, axis=0)  # Each b goes with every class.
    np.savez("d.npz", a=a, b=b, label=NAMES[[1, 0, 2]][KIND], part=PART)
    assert "Glyph" not in shell(MRLNS).err

    (keep, score, rivals, verdict), pictures = first_screen()
    assert keep.startswith("Keep a")
    assert re.fullmatch(r"linear has a test accuracy of 0\.833 \(95% .*\), where chance is 0\.333\.", score)
    assert "it beats constant; it ties with" in rivals
    assert "'a' is necessary, and perhaps sufficient; 'b' is not sufficient, but perhaps necessary" in verdict
    assert "more rows would tell" in page()  # There are only 24 test rows.
    assert pictures == ["choice"]
    files = {path.stem for path in Path("run/figures").iterdir()}
    assert files == {"choice", "comparison", "audit", "missing_modalities", "calibration", "confusion"}

    compared, missing = (
        scores(panels["Held-out score, with 95% interval"]),
        scores(panels["As modalities go missing"]),
    )
    for method, value in shell.means().xs("accuracy", level="metric").items():
        assert compared[method] == pytest.approx(value)
    assert missing["without b"] == pytest.approx(20 / 24) and missing["without a"] < 0.55
    confusion = panels["Confusion matrix"]
    counts = {text.get_position()[::-1]: int(text.get_text()) for text in confusion.texts}
    assert counts == {(0, 0): 4, (0, 1): 4, (1, 1): 8, (2, 2): 8}
    assert [label.get_text() for label in confusion.get_yticklabels()] == sorted(NAMES)

    unfolded = re.sub("<details>.*?</details>", "", page(), flags=re.DOTALL)
    assert "<table" in page() and "<table" not in unfolded and "<script" not in page()
    assert "Log loss<small>lower is better, chance is 1.1</small>" in page()
    assert "Log loss<small>lower is better</small>" in page()  # A difference has no such chance level.
    assert "| Log loss ↓ " in shell.out and re.search(
        r"\| Log loss +\| log_loss +\| lower +\| 1\.1 ", shell.out
    )


@pytest.mark.slow
def test_with_folds_a_regressors_residuals_show_every_row_once_in_the_labels_units(shell, panels):
    a, b = RNG.normal(size=(2, 120, 2))
    y = 1000 + 100 * a[:, 0] + RNG.normal(0, 10, 120)
    np.savez("d.npz", a=a, b=b, label=y)
    shell(MRLNS.replace("--split=part --seeds=1", "--folds=2 --seeds=2"))
    predicted, residuals = np.asarray(panels["Residuals"].collections[0].get_offsets()).T
    np.testing.assert_allclose(np.sort(predicted + residuals), np.sort(y), rtol=1e-5)
    assert residuals.std() == pytest.approx(10, rel=0.3)
    assert f"where chance is {shell.means()['constant', 'mae']:.1f}." in first_screen()[0][1]


def test_the_report_leads_with_the_set_to_keep_at_the_given_costs_and_has_one_chance(
    shell, panels, monkeypatch
):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 500, 1))
    np.savez("d.npz", scan=a + b, a=a, b=b, label=5e5 + 1e5 * (a + b + 0.2 * noise)[:, 0])
    command = "mrlns --experiment=custom --data=d.npz --modalities=scan,a,b --seeds=1 --methods=linear"
    shell.refused(f"{command} --costs=scam=3", "--costs names 'scam'", "scan, a, b")
    shell.refused(f"{command} --costs=scan=dear", "NAME=NUMBER")
    assert not Path("run").exists()
    shell(command)
    assert first_screen()[0][0].startswith("Keep scan; a and b lower the mean absolute error by")
    chance = shell.means()["constant", "mae"]
    guides = page() + "".join(axis.get_xlabel() + axis.get_ylabel() for axis in panels.values())
    assert set(re.findall(r"chance is (\d+,\d+)", guides)) == {f"{float(f'{chance:.4g}'):,.0f}"}
    assert not re.search(r"\d{4}\.\d", shell.out)

    monkeypatch.setattr(Control, "fit", None)
    shell.refused("mrlns --mode=eval --costs=scan=10", "fits nothing")
    shell(f"{command} --costs=scan=10,b=0.5")
    opening = first_screen()
    assert opening[0][0].startswith("Keep a and b; scan lowers")
    assert re.search(r"\| a, b +\| 1\.5 .*yes \(recommended\)", shell.out)
    monkeypatch.setattr(verdicts, "audited", None)
    shell("mrlns --mode=eval")
    assert first_screen() == opening


def test_chance_is_the_best_that_a_constant_prediction_scores():
    labels = np.repeat([-2.0, 0.0, 1.0, 3.0], [40, 15, 25, 20])
    chances = titles.value_chances(labels, lambda values: sentiment_metrics(values, labels))
    expected = {"acc7": 0.4, "acc2": 45 / 85, "mae": 1.65, "corr": 0}
    assert {name: chances[name] for name in expected} == pytest.approx(expected)
    assert titles.class_chances(np.repeat([0, 1], [9, 1])) == pytest.approx(
        {"accuracy": 0.9, "balanced_accuracy": 0.5, "macro_f1": 0.5, "auc": 0.5, "log_loss": 0.325083}
    )


def test_a_report_of_codes_opens_with_what_is_kept_and_forgotten_and_maps_the_test_rows(shell, panels):
    np.savez("d.npz", x=CELLS, kind=NAMES[KIND], batch=BATCH, part=PART)
    means = shell(f"{NESTED} --group=kind --domain=batch").means()
    (kept, forgotten, choice), pictures = first_screen()
    assert kept == (
        "From the code of linear, a random forest reads 'kind', which should be kept, with an F1 of 1.000, "
        f"against {means['pca', 'group_f1']:.3f} from PCA and 0.333 by chance."
    )
    left = means["linear", "domain_f1"]
    assert left < 0.75
    assert forgotten.endswith(
        f"forgotten, with an F1 of {left:.3f}, against 1.000 from PCA and 0.500 by chance."
    )
    assert choice.startswith(Path("run/models/ranking.txt").read_text().partition("/")[0])
    assert pictures == ["before_and_after"]
    for title in ("Before, by kind", "After, by kind", "Before, by batch", "After, by batch"):
        assert len(panels[title].collections[0].get_offsets()) == 24
    drawn = scores(panels["To forget: 'batch'"])
    assert (drawn["linear"], drawn["pca"], drawn["chance"]) == pytest.approx((left, 1, 0.5))


@pytest.mark.slow
def test_without_groups_the_report_measures_what_is_kept_by_the_neighbourhoods(shell, panels):
    np.savez("d.npz", x=CELLS, batch=BATCH, part=PART)
    shell(f"{NESTED} --domain=batch")
    assert "each row's neighbours, which should be kept" in first_screen()[0][0]
    aims = ["To keep: each row's neighbours", "To forget: 'batch'"]
    assert list(panels) == ["Before, by batch", "After, by batch", *aims]


@pytest.mark.slow
def test_test_scores_pick_no_setting(shell, panels):
    shell("nested-vae --experiment=rotated_mnist --per_class=3 --seeds=1 --methods=pca --latent=2,8")
    sentences, _ = first_screen()
    assert sentences[0].startswith("From the code of pca with latent=2,")
    assert sentences[2].startswith("No setting is picked")
    assert {"pca with latent=2", "pca with latent=8"} <= set(scores(panels["To keep: the class"]))


def test_the_demo_prints_its_reports_opening_sentences_and_paths_and_no_table(shell, capsys):
    """The linear twin stands in for the network, which the slow test trains."""
    (digits,) = (each for each in demo.DEMOS if each.binary.name == "nested-vae")

    def write_fewer(path):
        digits.write(path)
        np.savez(path, **{name: values[:150] for name, values in np.load(path).items()})

    quick = digits._replace(write=write_fewer, flags="--group=digit --domain=scanner --methods=linear")
    assert demo.run([quick], Path("demo")) == 0
    out, f1 = capsys.readouterr().out, shell.means("demo/digits")["linear", "domain_f1"]
    assert f"'scanner', which should be forgotten, with an F1 of {f1:.3f}" in " ".join(out.split())
    assert "|" not in out
    assert Path(out.splitlines()[-1].strip()).samefile("demo/digits/report.html")
    assert demo.run([quick._replace(flags="--group=nobody")], Path("other")) == 2


@pytest.mark.slow
def test_the_demo_fits_one_screen_and_shows_each_method_doing_its_job(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "110")
    command = [sys.executable, "-m", "experiments.demo", tmp_path]
    out = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert len(out.splitlines()) <= 22
    said = " ".join(out.split())
    assert "'demographics' is neither necessary nor sufficient; 'body', 'blood' are each necessary" in said
    f1 = pd.read_csv(tmp_path / "digits/results.csv").set_index(["method", "metric"]).value
    assert f1["nested_vae_plus", "group_f1"] > 0.95
    assert f1["nested_vae_plus", "domain_f1"] < 0.55 < 0.95 < f1["pca", "domain_f1"]
    assert [Path(line.strip()).is_file() for line in out.splitlines()[-2:]] == [True, True]
