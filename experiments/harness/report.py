"""Writes `summary.md`, `figures/` and `report.html`."""

import base64
import importlib.resources
import io
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from experiments.harness import flags, summary
from experiments.harness.folder import RunFolder
from experiments.harness.outcome import Outcome
from experiments.harness.plots import loss_curves
from experiments.harness.study import Picture, ReportTable, Study
from fit_jax.metric import Metric
from fit_jax.plots import style

NOTES_HEADING = "## About this run"  # In the summary, it ends the opening sentences.

_DPI = 140
_ARROWS = {"higher": " ↑", "lower": " ↓", None: ""}
_HOLDS_IMAGES = (
    "This report and its folder figures/ hold some images of the data. Share them only as you would those."
)


class _Saved(NamedTuple):
    """A picture as the page embeds it. `png` is in base 64, and `size` is in inches."""

    picture: Picture
    png: str = ""
    size: tuple[float, float] = (0, 0)


def write_report(study: Study, outcome: Outcome, folder: RunFolder) -> str:
    """Returns the summary's text."""
    results, metrics = outcome.results, study.metric_titles()
    findings = study.examine(results, outcome.finished)
    tables = summary.tables(study, results) + summary.metrics_table(metrics, results)
    tables += study.own_tables(results)
    alerts = outcome.failures + study.warnings(results)
    notes = [*study.notes, summary.LEGEND]
    text = _markdown(study.title, alerts, findings, notes, [_titled(table, metrics) for table in tables])
    folder.write("summary.md", text.encode())

    finished = {method: runs for method, runs in outcome.finished.items() if runs}
    histories = {method: [r for _, each in runs for r in each.results] for method, runs in finished.items()}
    first = [runs[0] for runs in finished.values()]
    with style():
        pictures = _save(study.pictures(first, results) if first else (), folder)
        curves = _save(loss_curves({method: runs for method, runs in histories.items() if runs}), folder)
    if any(each.picture.shows_images for each in pictures):
        alerts = [*alerts, _HOLDS_IMAGES]
    template = importlib.resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        title=study.title,
        alerts=alerts,
        findings=findings,
        notes=notes + [each.picture.caption for each in pictures if not each.png],
        tables=tables,
        metrics=metrics,
        pictures=[each for each in pictures if each.png],
        curves=curves,
        settings=flags.as_flags(study.settings),
    )
    folder.write("report.html", page.encode())
    return text


def _plain(text: str) -> str:
    """Escapes text so that Markdown shows it as it is. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*<>|$&~]|(?<=\])[(:\[]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _titled(table: ReportTable, metrics: Mapping[str, Metric]) -> ReportTable:
    """Returns the table with each metric's title and direction in place of its name."""
    headings = {name: metric.title + _ARROWS[metric.better] for name, metric in metrics.items()}
    return table._replace(cells=table.cells.rename(columns=headings))


def _markdown(
    title: str,
    alerts: Sequence[str],
    findings: Sequence[str],
    notes: Sequence[str],
    tables: Sequence[ReportTable],
) -> str:
    blocks = [f"# {_plain(title)}", *(f"**Warning:** {_plain(alert)}" for alert in alerts)]
    blocks += [*map(_plain, findings), NOTES_HEADING, *map(_plain, notes)]
    for heading, cells, caption in tables:
        blocks += [f"## {heading}", *filter(None, [_plain(caption)])]
        blocks.append(cells.map(_plain).to_markdown(index=False, disable_numparse=True))
    return "\n\n".join(blocks) + "\n"


def _png(figure: Figure) -> bytes:
    with warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes, and the tables still show it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file := io.BytesIO(), format="png", dpi=_DPI)
    return file.getvalue()


def _save(pictures: Iterable[Picture], folder: RunFolder) -> list[_Saved]:
    """Writes each picture to `figures/`. It is drawn once, as a dark page inverts it in the browser."""
    saved = []
    for picture in pictures:
        if picture.figure is None:
            saved.append(_Saved(picture))
            continue
        folder.write(f"figures/{picture.name}.png", png := _png(picture.figure))
        size = picture.figure.get_figwidth(), picture.figure.get_figheight()
        saved.append(_Saved(picture, base64.b64encode(png).decode(), size))
    return saved
