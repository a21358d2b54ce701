"""Records a format-2 model with a column of the kind `text:ENCODER`, and what it gives.

Usage: python record_text_encoder.py FOLDER, in the folder that holds this file.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from mrlns_jax import MRLNSClassifier

WORDS = ["good", "bad", "film", "ungood", "a", "Film.", "unknown"]
TEXTS = [" ".join(WORDS[row * k % 7] for k in range(1, 2 + row * row % 13)) for row in range(38)]
TABLE = pd.DataFrame({"note": [*TEXTS, None, "good film " * 50], "size": np.arange(40.0) % 3})

if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    model = MRLNSClassifier("linear", kinds={"note": "text:format_1/bert/tiny_bert"})
    model.fit(TABLE, [text.count("good") > 1 for text in TABLE.note.fillna("")]).save(folder / "model.npz")
    np.savez_compressed(folder / "expected.npz", chances=model.predict_proba(TABLE))
