"""Every address leads to a server of the test's own, and never to a real host."""

import functools
import gzip
import hashlib
import http.server
import io
import re
import sys
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.io import savemat

from experiments.benchmarks import multimodal
from experiments.datasets import DATASETS, fetch
from experiments.datasets.__main__ import main
from experiments.datasets.catalogue import SOURCES
from experiments.harness.errors import UserError

PINNED = dict(SOURCES)


class Host(http.server.ThreadingHTTPServer):
    def __init__(self, folder):
        self.folder, self.asked = folder, []
        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=folder))

    def offer(self, name, *contents, pinned=False):
        """Serves a data set's sources. Unless they are the `pinned` ones, they get their own checksums."""
        for url, content in zip(SOURCES[name], contents, strict=True):
            (self.folder / url.rpartition("/")[2]).write_bytes(content)
            if not pinned:
                SOURCES[name][url] = f"sha256:{hashlib.sha256(content).hexdigest()}"


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.asked.append(self.path)


@pytest.fixture(autouse=True)
def host(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Host(tmp_path_factory.mktemp("host")) as server:
        base = f"http://127.0.0.1:{server.server_port}"
        for name, sources in PINNED.items():
            local = {f"{base}/{url.rpartition('/')[2]}": checksum for url, checksum in sources.items()}
            monkeypatch.setitem(SOURCES, name, local)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def files():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


def test_every_source_has_a_checksum_and_on_github_a_commit():
    assert list(PINNED) == list(DATASETS)
    for sources in PINNED.values():
        assert len({url.rpartition("/")[2] for url in sources}) == len(sources)
        for url, checksum in sources.items():
            assert re.fullmatch(r"sha256:[0-9a-f]{64}|md5:[0-9a-f]{32}", checksum)
            assert re.match(r"https://(?!.*github)|https://raw.githubusercontent.com/.*/[0-9a-f]{40}/", url)


def test_the_manual_lists_every_data_set():
    page = (Path(__file__).parents[2] / "docs/public-data.md").read_text("utf-8")
    assert not [name for name in DATASETS if f"`{name}`" not in page]


def test_a_data_set_is_downloaded_once(host):
    host.offer("adult", b"train", b"test")
    assert fetch("adult", "data") == fetch("adult", "data") == Path("data/adult")
    assert gzip.decompress(Path("data/adult/adult.test.gz").read_bytes()) == b"test"
    Path("data/adult/adult.test.gz").unlink()
    assert (fetch("adult", "data") / "adult.test.gz").exists()
    assert host.asked == ["/adult.data", "/adult.test"]


def test_a_folder_that_has_the_file_needs_no_download_and_no_extra(host, monkeypatch):
    monkeypatch.setitem(sys.modules, "rdata", None)
    with pytest.raises(UserError, match=r"tcga needs rdata.*\[datasets\]"):
        fetch("tcga", ".")
    Path("multimodal").mkdir()
    Path("multimodal/tcga.npz").write_text("mine")
    assert fetch("tcga", ".").read_text() == "mine"
    assert not host.asked


def test_without_a_network_it_says_what_to_save_where_and_then_uses_that(host):
    host.offer("adult", b"train", b"test")
    host.shutdown()
    host.server_close()
    place, (train, test) = Path("data/downloads/adult"), SOURCES["adult"]

    def refusal():
        with pytest.raises(UserError, match=re.escape(f"in {place}, and try again")) as caught:
            fetch("adult", "data")
        return [line.strip() for line in str(caught.value).splitlines()[2:]]

    assert refusal() == [train, test]
    (place / "adult.data").write_text("train")
    (place / "adult.test").write_text("a login page")
    assert refusal() == [f"{test} (the copy that is there has the wrong checksum)"]
    (place / "adult.test").write_text("test")
    assert gzip.decompress((fetch("adult", "data") / "adult.data.gz").read_bytes()) == b"train"


def test_a_changed_source_is_refused_and_not_kept(host):
    host.offer("mice", b"something else", pinned=True)
    with pytest.raises(UserError, match="does not match"):
        fetch("mice", "data")
    assert not files()


def test_an_interrupted_preparation_leaves_no_file(host, monkeypatch):
    def write(sources, target):
        target.write_text("half")
        raise KeyboardInterrupt

    host.offer("mice", b"whole")
    monkeypatch.setitem(DATASETS, "mice", DATASETS["mice"]._replace(write=write))
    with pytest.raises(KeyboardInterrupt):
        fetch("mice", "data")
    assert files() == ["data/downloads/mice/Data_Cortex_Nuclear.csv"]


@pytest.mark.parametrize("fault", ["outside", "link", "cut"])
def test_a_bad_archive_unpacks_nothing(fault):
    (path := Path("data/multimodal/ravdess_clips.tar.gz")).parent.mkdir(parents=True)
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("ravdess.csv"))
        member = tarfile.TarInfo("../../outside" if fault == "outside" else "clips")
        if fault == "link":
            member.type, member.linkname = tarfile.SYMTYPE, str(Path.cwd())
        archive.addfile(member)
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(UserError, match="Could not unpack"):
        fetch("ravdess_clips", "data")
    assert files() == [path.as_posix()]


def test_the_command_credits_the_makers_and_goes_on_after_a_fault(host, capsys):
    host.offer("mice", b"mice")
    faults = main(["data", "adlut", "diamonds", "mice"])
    assert "Did you mean adult?" in faults
    assert "Could not download diamonds: 404" in faults
    assert "mice.csv.gz\n  Higuera" in capsys.readouterr().out
    assert main(["data", "mice"]) is None
    assert "Could not put mice into" in main(["data/tables/mice.csv.gz", "mice"])
    assert "Give a folder" in main(["mice", "adult"])
    assert all("Names: ravdess_clips" in main(arguments) for arguments in ([], ["--help"]))


@pytest.mark.parametrize("name", ["adult", "mice", "mnist"])
def test_the_pinned_checksums_are_those_of_the_real_files(name, host, real_data):
    unpack = bytes if name == "mnist" else gzip.decompress
    contents = [unpack((real_data / file).read_bytes()) for file in DATASETS[name].files]
    host.offer(name, *contents, pinned=True)
    fetch(name, ".")
    assert [unpack(Path(file).read_bytes()) for file in DATASETS[name].files] == contents


def test_shoppers_lose_repeated_and_unlabelled_rows(host):
    host.offer("shoppers", b"Revenue,Weekend\nTrue,False\n,True\nTrue,False\nFalse,True\n")
    assert pd.read_csv(fetch("shoppers", ".")).to_dict("list") == {"Weekend": [0, 1], "Revenue": [1, 0]}


def test_thickness_loses_small_sites_and_means(host):
    header = b"age,sex,a_thickness,lh_MeanThickness_thickness,eTIV,site\n"
    host.offer("thickness", header + b"30,1,2.5,3,9,large\n" * 10 + b"40,0,2,3,9,small\n" * 9)
    file = np.load(fetch("thickness", "."))
    assert (file["x"].tolist(), file["features"].tolist()) == ([[2.5]] * 10, ["a_thickness"])
    assert set(file["domain"]) == {"large"}


def test_office_has_the_roots_of_shares(host):
    host.offer("office", *(written(savemat, {"fts": [[9, 16]], "labels": [[k]]}) for k in range(4)))
    file = np.load(fetch("office", "."))
    np.testing.assert_allclose(file["x"], [[0.6, 0.8]] * 4, rtol=1e-6)
    assert file["domain"].tolist() == ["Caltech10", "amazon", "dslr", "webcam"]
    assert file["group"].tolist() == list("0123")


def test_views_become_rows_with_labels_from_zero(host):
    views = np.empty((1, 2), object)
    views[0] = [np.array([[1, 2, 3]]), np.array([[4, 5, 6], [7, 8, 9]])]
    host.offer("scene15", written(savemat, {"X": views, "gt": [[1], [1], [15]]}))
    scenes = {name: array.tolist() for name, array in np.load(fetch("scene15", ".")).items()}
    assert scenes == {"view1": [[1], [2], [3]], "view2": [[4, 7], [5, 8], [6, 9]], "label": [0, 0, 14]}
    host.offer("mfeat", *(f"0,1,0\n{view},0.5,9\n".encode() for view in range(6)))
    digits = np.load(fetch("mfeat", "."))
    assert (digits["label"].tolist(), digits["kar"].tolist()) == ([9], [[2, 0.5]])


def test_an_r_file_gives_arrays_that_need_no_pickle(host):
    rdata = pytest.importorskip("rdata")
    cells = pd.DataFrame({"dataset": ["half", "t293"], "cell_type": ["jurkat", "t293"]})
    content = {"meta_data": cells, "scaled_pcs": pd.DataFrame({"X1": [0.5, 2]})}
    rdata.write_rda("source.rda", {"cell_lines": content})
    host.offer("jurkat", Path("source.rda").read_bytes())
    found = {name: array.tolist() for name, array in np.load(fetch("jurkat", ".")).items()}
    assert found == {"x": [[0.5], [2]], "domain": ["half", "t293"], "group": ["jurkat", "t293"]}


def test_a_benchmark_skips_the_data_that_is_not_public(capsys):
    multimodal.main("main", ".", "scores.csv", "utd_mhad")
    assert "Skipping utd_mhad, as there is no multimodal" in capsys.readouterr().err


def test_ravdess_joins_each_face_to_its_trimmed_clip(host):
    time, pitches = np.arange(2 * 48_000) / 48_000, {"01-05-01-01-01-03": 400, "01-01-01-01-01-22": 800}
    with zipfile.ZipFile(recordings := io.BytesIO(), "w") as archive:
        for name, pitch in pitches.items():
            wav = written(soundfile.write, 0.3 * np.sin(2 * np.pi * pitch * time), 48_000, format="WAV")
            archive.writestr(f"Actor_{name[-2:]}/03-{name}.wav", wav)
    faces = "AU01_r;name;index\n" + "".join(f"{pitch / 800};01-{name};0\n" for name, pitch in pitches.items())
    host.offer("ravdess_clips", recordings.getvalue(), faces.encode())
    table = pd.read_csv(path := fetch("ravdess_clips", "data"))
    assert table.drop(columns="clip").to_numpy().tolist() == [["neutral", 22, 4, 1], ["angry", 3, 1, 0.5]]
    for clip, pitch in zip(table["clip"], [800, 400], strict=True):
        sound, rate = soundfile.read(path.parent / clip)
        assert (rate, len(sound)) == (16_000, 12_000)
        assert np.abs(np.fft.rfft(sound)).argmax() == 0.75 * pitch
