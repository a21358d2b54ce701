"""Streams each epoch's terms to `metrics.csv`, and optionally to TensorBoard."""

from collections.abc import Mapping

from experiments.harness.folder import RunFolder
from sweep_jax import Result
from sweep_jax.files import naming

_HEADER = "method,seed,setting,epoch,term,value\n"


def _lines(run: str, epoch: int, terms: Mapping[str, float]) -> str:
    method, seed, setting = run.split("/")
    start = f"{method},{seed.removeprefix('seed=')},{setting},{epoch + 1}"
    return "".join(f"{start},{term},{value:.7g}\n" for term, value in terms.items())


class MetricsLog:
    def __init__(self, folder: RunFolder, tensorboard: bool) -> None:
        self._folder, self._path, self._board = folder, folder.path / "metrics.csv", None
        if not self._path.exists():
            folder.write(self._path.name, _HEADER.encode())
        elif not (text := self._path.read_bytes()).endswith(b"\n"):  # A kill or a full disk cut a line short.
            folder.write(self._path.name, text[: text.rfind(b"\n") + 1] or _HEADER.encode())
        if tensorboard:
            from tensorboardX import SummaryWriter

            self._board = SummaryWriter(str(folder.path / "tensorboard"), flush_secs=5)

    def __call__(self, run: str, epoch: int, terms: dict[str, float]) -> None:
        with naming(self._path), self._path.open("a", encoding="utf-8", newline="") as file:
            file.write(_lines(run, epoch, terms))
        for term, value in terms.items() if self._board else ():
            self._board.add_scalar(f"{term}/{run.replace('=', '_').replace(';', '/')}", value, epoch + 1)  # type: ignore[union-attr]

    def settle(self, method: str, results: Mapping[str, Result]) -> None:
        """Rewrites a method's rows from its finished runs, as a resumed one logs some epochs twice."""
        earlier = self._path.read_text("utf-8", errors="replace").splitlines(keepends=True)[1:]
        lines = [line for line in earlier if line.count(",") == 5 and not line.startswith(f"{method},")]
        for name, result in results.items():
            for epoch, row in enumerate(zip(*result.history.values(), strict=True)):
                lines.append(_lines(name, epoch, dict(zip(result.history, row, strict=True))))
        self._folder.write(self._path.name, "".join([_HEADER, *lines]).encode())

    def close(self) -> None:
        if self._board:
            self._board.close()
