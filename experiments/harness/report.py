"""Writes `summary.md`, `figures/` and `report.html`."""

import base64
import importlib.resources
import io
import re

import jinja2
import matplotlib as mpl
from matplotlib.figure import Figure

from experiments.harness import flags, summary
from experiments.harness.conclusion import conclusion
from experiments.harness.folder import RunFolder
from experiments.harness.outcome import Outcome
from experiments.harness.plots import darken, loss_curves
from experiments.harness.study import Study

_STYLE = {"font.size": 9, "axes.titlesize": 10, "legend.frameon": False, "text.parse_math": False}


def _plain(text: str) -> str:
    """Text that Markdown shows as it is. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*<>|$&~]|(?<=\])[(:\[]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def write_report(study: Study, outcome: Outcome, folder: RunFolder) -> str:
    """Returns the summary's text."""
    findings = study.examine(outcome.results, outcome.finished) or conclusion(study, outcome.results)
    tables = summary.tables(study, outcome.results) + study.own_tables(outcome.results)
    alerts = outcome.failures + study.warnings(outcome.results)
    notes = [*study.notes, summary.LEGEND]
    blocks = [f"# {study.title}", *(f"**Warning:** {_plain(alert)}" for alert in alerts)]
    blocks += map(_plain, findings + notes)
    for title, cells, caption in tables:
        blocks += [f"## {title}", *filter(None, [_plain(caption)])]
        blocks.append(cells.map(_plain).to_markdown(index=False, disable_numparse=True))
    text = "\n\n".join(blocks) + "\n"
    folder.write("summary.md", text.encode())

    template = importlib.resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        title=study.title,
        alerts=alerts,
        findings=findings,
        notes=notes,
        tables=tables,
        pictures=_saved_pictures(study, outcome, folder),
        settings=flags.as_flags(study.settings),
    )
    folder.write("report.html", page.encode())
    return text


def _png(figure: Figure, transparent: bool) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=100, bbox_inches="tight", transparent=transparent)
    return file.getvalue()


def _saved_pictures(study: Study, outcome: Outcome, folder: RunFolder) -> list[tuple[str, list[str]]]:
    """Each picture's caption, and its PNGs in base 64 for a light and a dark page."""
    finished = {method: runs for method, runs in outcome.finished.items() if runs}
    histories = {method: [r for _, each in runs for r in each.results] for method, runs in finished.items()}
    first, saved = [runs[0] for runs in finished.values()], []
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        own = list(study.pictures(first, outcome.results)) if first else []
        for picture in own + loss_curves({method: runs for method, runs in histories.items() if runs}):
            pngs = []
            if picture.figure is not None:
                pngs = [_png(picture.figure, False), _png(darken(picture.figure), True)]
                folder.write(f"figures/{picture.name}.png", pngs[0])
            saved.append((picture.caption, [base64.b64encode(png).decode() for png in pngs]))
    return saved
