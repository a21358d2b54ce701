"""The run folder: what it was trained with, and the files that it holds."""

import contextlib
import hashlib
import importlib.metadata
import json
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from experiments.harness import flags, migrations
from experiments.harness.errors import UserError
from experiments.harness.record import Record
from experiments.harness.settings import Binary, Settings
from experiments.harness.study import Study
from sweep_jax.files import replacing

COLUMNS = ["method", "seed", "setting", "metric", "value"]

_FORMAT = 3
_LIBRARIES = ("mrlns-nested-vae", "jax", "flax", "optax", "orbax-checkpoint", "numpy", "scikit-learn")
# The data may move or be saved anew, since its fingerprint is checked. Seeds and methods may be added, and
# the controls may be turned on or off. The costs change only the report, and the last two the output.
_FREE = ("data", "encoding", "methods", "seeds", "controls", "costs", "corrected", "coverage")
_ENTRIES = ("format", "binary", "config", "preprocessing", "revisions", "versions", "fingerprint")
_OWN = ("checkpoints", "models", "results.csv", "metrics.csv")


class RunFolder:
    """`checkpoints/manifest.json` is the record. All outside `checkpoints/` can be made again from there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self._manifest, self._finished = self.checkpoints / "manifest.json", self.checkpoints / "finished"

    def settings_to_train(self, asked: Settings) -> Settings:
        """Returns `asked` with the folder's seeds and methods. It may raise the epochs, and no more."""
        if not self._manifest.exists():
            if self.path.exists() and not self.path.is_dir():
                raise UserError(f"--workdir: {self.path} is a file. Give a new or empty folder.")
            # Hidden files are the system's, or ours from a start cut short. A log may be this command's.
            held = (p for p in self.path.rglob("*") if p.is_file() and not p.name.startswith("."))
            if other := next((p for p in held if p.suffix != ".log"), None):
                raise UserError(
                    f"--workdir: {self.path} holds other files ({other.name}). Give a new or empty folder."
                )
            return asked
        saved = self._saved_settings(asked.binary)
        if changed := self._changed_rules(asked.binary):
            raise UserError(
                f"{self.path} was trained by another version, with other rules for {', '.join(changed)}. It "
                f"still works with --mode=eval and --mode=predict. {self._how_to_repeat(asked.binary)}"
            )
        before, now = saved.values["epochs"], asked.values["epochs"]
        if len(before) == len(now) == 1 and now > before:
            saved = replace(saved, values={**saved.values, "epochs": now})
        self._refuse_changes(saved, asked, "Use another --workdir, or the folder's settings.")
        methods = tuple(dict.fromkeys(saved.values["methods"] + asked.values["methods"]))
        seeds = max(saved.values["seeds"], asked.values["seeds"])
        return replace(asked, values={**asked.values, "methods": methods, "seeds": seeds})

    def settings_to_evaluate(self, binary: Binary, given: dict[str, str], mode: str) -> Settings:
        """Returns the folder's settings. Flags may repeat them, and `--data` may give a new path."""
        if not self._manifest.exists():
            raise UserError(
                f"--workdir: {self.path} holds no trained run. Train first, or give the run's folder."
            )
        saved = self._saved_settings(binary)
        same_experiment = given.get("experiment", saved.experiment) == saved.experiment
        asked = flags.resolve(binary, (flags.as_flags(saved) if same_experiment else {}) | given)
        self._refuse_changes(
            saved, asked, f"--mode={mode} takes its settings from the folder, so leave that flag out."
        )
        if mode == "eval" and asked.values.get("costs") != saved.values.get("costs"):
            raise UserError(
                "--mode=eval fits nothing, and other --costs need a new audit. Add them to the training "
                "command instead, which trains no method again."
            )
        return replace(
            asked, values={**asked.values, **{name: saved.values[name] for name in ("methods", "seeds")}}
        )

    def stores_current_models(self, binary: Binary) -> bool:
        """Whether its runs can be scored again without fitting anything. Older formats kept only networks."""
        current = self._manifest.exists() and self._read_manifest()["format"] == _FORMAT
        return current and not self._changed_rules(binary)

    def stored_results(self, binary: Binary) -> str:
        """Returns the summary as it was written, or else the mean of each score."""
        if (summary := self.path / "summary.md").exists():
            text = summary.read_text("utf-8")
        elif len(results := self.read_results()):
            text = results.groupby(["method", "setting", "metric"], sort=False).value.mean().to_string()
        else:
            raise UserError(
                f"{self.path} has no results from the version that trained it. {self._how_to_repeat(binary)}"
            )
        report = f"\nReport: {page}" if (page := self.path / "report.html").exists() else ""
        return f"{text}\nThese are the stored results, since another version trained {self.path}.{report}"

    def record(self) -> Record:
        return Record(self._read_manifest()["preprocessing"] if self._manifest.exists() else {})

    @contextlib.contextmanager
    def opened(self, study: Study) -> Iterator[None]:
        """Holds the folder for one command, and records its settings."""
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.checkpoints / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"Another command is using {self.path}. Wait for it, or use another --workdir."
            ) from None
        with lock:
            if self.settings_to_train(study.settings) != study.settings:
                raise UserError(f"Another command has just changed {self.path}. Run this one again.")
            saved = self._read_manifest() if self._manifest.exists() else {}
            if saved.get("fingerprint", study.fingerprint) != study.fingerprint:
                raise UserError(
                    f"The data is not what {self.path} was trained on. Give that, or use another --workdir."
                )
            config = flags.as_flags(study.settings)
            if saved and saved["config"].get("epochs") != config["epochs"]:
                (self.path / "results.csv").unlink(missing_ok=True)  # Its scores are of fewer epochs.
                if self._finished.exists():
                    shutil.rmtree(self._finished)
            revisions = study.settings.binary.revisions()
            manifest = {
                "format": _FORMAT,
                "binary": study.settings.binary.name,
                "config": config,
                "preprocessing": study.record,
                "revisions": saved.get("revisions", {})
                | {name: revisions[name] for name in (study.settings.experiment, *study.methods)},
                "versions": saved.get("versions")
                or {name: importlib.metadata.version(name) for name in _LIBRARIES},
                "fingerprint": study.fingerprint,
            }
            self.write("checkpoints/manifest.json", json.dumps(manifest, indent=1).encode())
            self.write(
                "config.flags", "".join(f"--{name}={value}\n" for name, value in config.items()).encode()
            )
            yield
            # Scoring adds to the record.
            self.write("checkpoints/manifest.json", json.dumps(manifest, indent=1).encode())

    def read_results(self) -> pd.DataFrame:
        """Returns the rows of an earlier command, or none if the file is missing or in another form."""
        with contextlib.suppress(OSError, ValueError):
            exact = {"seed": int, "value": lambda text: float(text or "nan")}
            results = pd.read_csv(self.path / "results.csv", converters=exact)
            if list(results) == COLUMNS:
                return results
        return pd.DataFrame(columns=COLUMNS)

    def write_results(self, results: pd.DataFrame) -> None:
        self.write("results.csv", results.to_csv(index=False).encode())

    def write(self, name: str, contents: bytes) -> None:
        with replacing(self.writable(self.path / name)) as file:
            file.write(contents)

    def writable(self, path: Path) -> Path:
        """Removes a link at that path, since a folder from elsewhere could point it at any file."""
        if path.is_symlink():
            path.unlink()
        return path

    def owns(self, path: Path) -> bool:
        """Whether the folder keeps a file of its own there."""
        return any(path.resolve().is_relative_to((self.path / name).resolve()) for name in _OWN)

    def model(self, method: str) -> Path:
        return self.path / "models" / f"{method}.npz"

    def finished(self, run: str) -> Path:
        """Where a run's finished weights are kept. Its name may be too long for a file's."""
        return self._finished / f"{hashlib.sha256(run.encode()).hexdigest()[:16]}.npz"

    def exported_methods(self) -> list[str]:
        ranking = self.path / "models" / "ranking.txt"
        if not (ranking.exists() and (names := ranking.read_text("utf-8").split())):
            raise UserError(f"{self.path} has no finished model. Finish the training.")
        return [name.partition("/")[0] for name in names]

    def _read_manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads(self._manifest.read_bytes())
            if manifest["format"] > _FORMAT:
                raise UserError(
                    f"{self.path} has format {manifest['format']}. Upgrade this package to open it."
                )
            for version in range(manifest["format"], _FORMAT):
                manifest = migrations.MIGRATIONS[version](manifest)
            return {key: manifest[key] for key in _ENTRIES}
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self._manifest} is damaged. Restore it, or use another --workdir.") from error

    def _saved_settings(self, binary: Binary) -> Settings:
        manifest = self._read_manifest()
        if manifest["binary"] != binary.name:
            raise UserError(f"{self.path} belongs to `{manifest['binary']}`. Use that, or another --workdir.")
        if unknown := manifest["config"].keys() - {"experiment", *flags.all_flags(binary)}:
            raise UserError(f"{self.path} has the setting --{min(unknown)}. Upgrade this package to open it.")
        return flags.resolve(binary, manifest["config"], use_preset=False)

    def _changed_rules(self, binary: Binary) -> list[str]:
        """Returns the experiment and the methods whose revisions are no longer the folder's."""
        now = binary.revisions()
        return [name for name, then in self._read_manifest()["revisions"].items() if now.get(name) != then]

    def _how_to_repeat(self, binary: Binary) -> str:
        words = (
            binary.name,
            f"--flagfile={self.path / 'config.flags'}",
            f"--workdir={self.path.resolve()}-new",
        )
        return f"To train it again in a new folder, run: {shlex.join(words)}"

    def _refuse_changes(self, saved: Settings, asked: Settings, cure: str) -> None:
        old, new = flags.as_flags(saved), flags.as_flags(asked)
        names = ["experiment"] if saved.experiment != asked.experiment else [n for n in old if n not in _FREE]
        if saved.experiment == asked.experiment and saved.grid() == asked.grid():
            # A setting of a method that the folder lacks is free, since its default may have changed.
            family = saved.binary.family
            trained = [name for name in self._read_manifest()["revisions"] if name in family.models]
            unused = family.settings().keys() - family.settings(trained).keys() - {"corpus"}
            names = [name for name in names if name not in unused]
        if changes := [f"--{name}={old[name]}, not {new[name]}" for name in names if old[name] != new[name]]:
            raise UserError(f"{self.path} was trained with {'; '.join(changes)}. {cure}")
