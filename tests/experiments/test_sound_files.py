import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

RUN = "mrlns --experiment=custom --methods=linear --nocontrols --seeds=1"


def write_clips():
    rng, paths = np.random.default_rng(0), [f"{('low', 'high')[row % 2]}/{row}.flac" for row in range(40)]
    for row, path in enumerate(paths):
        (file := Path("clips", path)).parent.mkdir(parents=True, exist_ok=True)
        wave = 0.5 * np.sin(np.arange(2000 + 50 * row) * (0.2, 1.1)[row % 2])
        soundfile.write(file, wave + rng.normal(0, 0.01, len(wave)), 8000)
    return pd.Series(paths)


def test_an_archive_of_sounds_is_labelled_by_its_folders(shell):
    write_clips()
    shutil.make_archive("clips", "zip", "clips")
    assert shell(f"{RUN} --data=clips.zip").means()["linear", "accuracy"] == 1
    shell("mrlns --mode=predict --data=clips --output=out.csv")
    written = pd.read_csv("out.csv")
    assert len(written) == 40 and (written.prediction == written.id.str.partition("/")[0]).all()


def test_a_table_s_sounds_start_from_its_folder_and_faults_name_their_line(shell):
    paths = write_clips()
    table = pd.DataFrame(
        {"clip": paths.mask(paths.index == 5), "size": np.sin(range(40)), "label": paths.str[0]}
    )
    table.to_csv("clips/table.csv", index=False)
    command = f"{RUN} --data=clips/table.csv --modalities=clip,size"
    shell(command)("mrlns --mode=predict --data=clips/table.csv --output=out.csv")
    assert (pd.read_csv("out.csv").prediction == table.label).drop(5).all()
    Path("clips", paths[8]).write_bytes(b"")
    shell(f"{command} --workdir=other", status=2)
    assert "8.flac as sound" in shell.err and "row 10" in shell.err
