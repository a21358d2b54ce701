"""Users' names stay text wherever they are shown."""

import html
import importlib.machinery
import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from experiments.harness import report

NAMES = ["<script>alert(1)</script>", "=1+1", r"$\nosuch$", "a|b", "Zoë", "_hidden"]
FILE = "<b>$é|.csv"


@pytest.fixture
def table(shell):
    rng, names = np.random.default_rng(0), np.resize(NAMES, 120)
    columns = {name: rng.normal(size=120) for name in ("<script>", "é|$x$", "@a")}
    pd.DataFrame(columns | {"id": [f"=A{row}" for row in range(120)], "<i>": names}).to_csv(FILE, index=False)


def test_in_the_summary_the_report_and_predictions(shell, table):
    shell(
        f"mrlns --experiment=custom --data={FILE} --modalities=<script>,é|$x$,@a --label=<i> --methods=linear"
    )
    page, summary = (Path("run", name).read_text("utf-8") for name in ("report.html", "summary.md"))
    assert not any(tag in page for tag in ("<script", "<i>", "<b>"))
    assert all(html.escape(name) in page for name in ("<script>", "é|$x$", "<i>", FILE))
    assert all(name in summary for name in (r"| \<script\> ", r"| é\|\$x\$ ", r"'\<i\>'"))

    shell(f"mrlns --mode=predict --data={FILE} --output=out.csv")
    written = pd.read_csv("out.csv")
    assert list(written) == ["id", "prediction", *(f"p_{name}" for name in sorted(NAMES))]
    assert written.id[0] == "'=A0"
    assert set(written.prediction) <= {name.replace("=", "'=") for name in NAMES}


def test_in_plots(shell, table, monkeypatch):
    """UMAP's layout is slow and beside the point, so the codes' first two columns stand in for it."""
    umap = types.ModuleType("umap")
    umap.__spec__ = importlib.machinery.ModuleSpec("umap", None)
    umap.UMAP = lambda *_, **__: types.SimpleNamespace(fit_transform=lambda codes: codes[:, :2])
    monkeypatch.setitem(sys.modules, "umap", umap)
    drawn, png = {}, report._png

    def noting(figure):
        drawn.update({text.get_text(): text.get_parse_math() for text in figure.findobj(Text)})
        return png(figure)

    monkeypatch.setattr(report, "_png", noting)
    shell(f"nested-vae --experiment=custom --data={FILE} --inputs=x=<script>+@a --group=<i> --methods=pca")
    assert [drawn[name] for name in NAMES] == [False] * len(NAMES)
    assert "<script" not in Path("run/report.html").read_text("utf-8")
