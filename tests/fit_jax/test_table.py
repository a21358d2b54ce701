import datetime
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer

from fit_jax.data import kinds
from fit_jax.data.dataset import Dataset, inputs_of
from fit_jax.data.kinds.table import MixedColumns
from fit_jax.data.review import column_kinds, warn_of_suspects
from fit_jax.data.splits import Split
from sweep_jax.blocks import Lazy

SENTENCES = [
    "the fit is very good",
    "the fit is very poor",
    "a good dress for the price",
    "poor cloth for a dress",
]


def fitted(table, train=None, **declared):
    table = pd.DataFrame(table)
    encoding = MixedColumns.fit("t", table, np.arange(train or len(table)), declared)
    return kinds.restored(json.loads(json.dumps(kinds.described(encoding), allow_nan=False)))


def encoded(table, train=None, **declared):
    return fitted(table, train, **declared).apply(pd.DataFrame(table))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([1.5, None, 3], "number"),
        (pd.array([1, None, 3], "Int64"), "number"),
        (["1.5", " 2 ", "n/a"], "number"),
        (pd.to_timedelta([1, 2, None], "h"), "number"),
        ([True, False, True], "boolean"),
        ([True, None, False], "boolean"),
        (["Yes", "no", ""], "boolean"),
        (["red", "dark green", None], "category"),
        (["NA", "EU", "NA"], "category"),
        (["01067", "10115", "01067"], "category"),
        (["1.2.3", "1.2.4", "1.2.3"], "category"),
        (pd.Categorical([10, 20, 10]), "category"),
        (pd.to_datetime(["2020-01-01", None, "2021-01-01"]), "date"),
        ([datetime.date(2020, 1, 1), None, datetime.date(2020, 5, 1)], "date"),
        (pd.period_range("2020-01", periods=3, freq="M"), "date"),
        (SENTENCES, "text"),
        (["这件衣服的质量非常好", "这件衣服的质量非常差"], "text"),
        ([None, " ", None], "empty"),
    ],
)
def test_a_column_gets_its_kind(cells, kind):
    table = pd.DataFrame({"c": cells}).assign(n=lambda t: range(len(t)))
    encoding = fitted(table)
    assert encoding.column_kinds() == {"c": kind, "n": "number"}
    assert np.isfinite(encoding.apply(table)).all()


def test_empty_cells_get_the_training_mean_and_an_indicator():
    table = pd.DataFrame({"a": [1, 3, None, 1, 3, None, 9], "b": [0, 0, 1, 1, 0.5, None, None]})
    encoding = fitted(table, train=6)
    # Row 5 lacks the input, so it is 0 and teaches nothing. Only `a` had a gap in the other training rows.
    b = np.array([-1, -1, 1, 1, 0, 0, 0]) / np.sqrt(0.8)
    expected = np.c_[[-1, 1, 0, -1, 1, 0, 7], b, [-0.2, -0.2, 0.8, -0.2, -0.2, 0, -0.2]]
    np.testing.assert_allclose(encoding.apply(table), expected, atol=1e-6)
    assert encoding.present(table).tolist() == [True] * 5 + [False, True]


def test_rare_and_unseen_levels_share_a_column():
    hot = encoded({"c": ["b", "b ", "b", "a", "a", "rare", "new"]}, train=6) + np.array([3, 2, 1]) / 6
    np.testing.assert_allclose(hot, np.eye(3)[[0, 0, 0, 1, 1, 2, 2]], atol=1e-6)


def test_an_unseen_level_is_named_and_integers_match_floats():
    encoding = fitted({"c": [1, 1, 2, 2]}, c="category")
    with pytest.warns(UserWarning, match="'c' has levels that training had not: '3'"):
        hot = encoding.apply(pd.DataFrame({"c": [2.0, 1.0, 3.0]}))
    assert (hot + 0.5).tolist() == [[0, 1], [1, 0], [0, 0]]


def test_text_is_scikit_learns_tf_idf_of_the_training_rows():
    texts = [*SENTENCES, "good good fit unheard"]
    oracle = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), sublinear_tf=True, min_df=2)
    mean = oracle.fit_transform(SENTENCES).toarray().mean(axis=0)
    np.testing.assert_allclose(encoded({"c": texts}, 4), oracle.transform(texts).toarray() - mean, atol=1e-6)


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%y %H:%M"),
        *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p"),
    ],
)
def test_dates_in_the_usual_spellings_are_the_same_dates(spelling):
    days = pd.date_range("2019-01-02", periods=60, freq="17D")
    np.testing.assert_allclose(encoded({"c": days.strftime(spelling)}), encoded({"c": days}), atol=1e-5)


def test_an_ambiguous_order_of_day_and_month_must_be_declared():
    table = {"c": ["01/02/2020", "03/01/2020", "02/12/2020"]}
    with pytest.raises(ValueError, match=r"ambiguous.*'date:%m/%d/%Y' or 'date:%d/%m/%Y'"):
        fitted(table)
    days = np.array([31, 2, 336])
    np.testing.assert_allclose(
        encoded(table, c="date:%d/%m/%Y")[:, 0], (days - days.mean()) / days.std(), 1e-5
    )


def test_one_message_names_the_faults_of_all_columns_and_inputs():
    numbers = [str(n) for n in range(40)]
    first = pd.DataFrame({"a": ["<1", *numbers[1:]], "b": [*numbers[1:], "x"], "c": [*range(39), np.inf]})
    second = pd.DataFrame({"d": [[1]] * 40, "e": "01/02/2020"})
    data = Dataset(inputs_of({"one": first, "two": second}, {}, "vector"), Split(np.arange(30)))
    with pytest.raises(ValueError) as error:
        data.encoded()
    wanted = (
        "'a' has '<1' in row 0",
        "'b' has 'x' in row 39",
        "'c' has 'inf'",
        "'d' holds lists",
        "'e' has dates",
    )
    assert all(part in str(error.value) for part in wanted)


def test_amounts_in_text_are_named():
    with pytest.warns(UserWarning, match=r"'c' is taken as a category, but has cells such as '\$0,000'"):
        fitted({"c": [f"${n},000" for n in range(30)]})


def test_kinds_are_declared_by_column_or_for_a_whole_input():
    values = {"m": pd.DataFrame({"zip": [1, 1, 2, 2], "age": [1, 2, 3, 4]}), "n": np.ones((4, 2))}
    for declared, expected in [({"zip": "category"}, "number"), ({"m": "category"}, "category")]:
        data = Dataset(inputs_of(values, declared, "vector"), Split(np.arange(4))).encoded()
        listed = {"m": {"zip": "category", "age": expected}, "n": {"n": "vector"}}
        assert column_kinds(data.encodings, {}) == listed
    with pytest.raises(ValueError, match=r"(?s)not zap to category.*not age to colour"):
        inputs_of(values, {"zap": "category", "age": "colour"}, "vector")


def test_numbers_of_any_type_stay_a_vector():
    table = pd.DataFrame({"a": ["01", "2"], "b": [True, False], "c": pd.Categorical([5, 7])})
    with pytest.warns(UserWarning, match="'c' is read as numbers"):
        data = Dataset(inputs_of({"m": table}, {}, "vector"), Split(np.arange(2))).encoded()
    assert data.inputs["m"].kind == "vector" and data.values[0].tolist() == [[-1, 1, -1], [1, -1, 1]]


def test_a_category_of_100000_levels_stays_small():
    table = pd.DataFrame({"c": np.arange(200_000) // 2})
    values = encoded(table, c="category")
    assert isinstance(values, Lazy) and values.shape[1] < 400


def test_paths_are_read_as_images(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (3, 6, 5, 3), np.uint8)
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    paths = pd.DataFrame({"photo": [*(str(tmp_path / f"{n}.png") for n in range(3)), None]})
    data = Dataset(
        inputs_of({"a": paths, "b": paths.assign(n=1)}, {}, "vector"), Split(np.arange(4))
    ).encoded()
    np.testing.assert_allclose(data.values[0][:3], (images - images.min()) / np.ptp(images), atol=1e-6)
    assert data.present.tolist() == [[True, True]] * 3 + [[False, True]]
    assert data.encodings[1].column_kinds() == {"photo": "image", "n": "number"}
    with pytest.raises(ValueError, match=r"'photo' has 'no\.png' in row 0, which cannot be read"):
        data.encodings[0].apply(pd.DataFrame({"photo": ["no.png"]}))


def test_paths_warn_of_mixed_depths_and_of_pages_that_are_not_read(tmp_path):
    shallow, deep = (Image.fromarray(np.full((4, 4), 200, kind)) for kind in (np.uint8, np.uint16))
    shallow.save(tmp_path / "8.png")
    deep.save(tmp_path / "16.png")
    shallow.save(tmp_path / "moving.gif", save_all=True, append_images=[Image.new("L", (4, 4))])
    with pytest.warns(UserWarning, match="1 images have 8 bits and 1 have more"):
        fitted({"photo": [str(tmp_path / "8.png"), str(tmp_path / "16.png")]})
    with pytest.warns(UserWarning, match=r"such as .*moving\.gif, have several pages or frames"):
        fitted({"photo": [str(tmp_path / "8.png"), str(tmp_path / "moving.gif")]})


def test_ids_and_columns_that_give_the_label_away_are_named():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 300)
    honest = {
        "age": rng.integers(18, 80, 300),
        "good": y + rng.normal(0, 0.4, 300),
        "town": rng.choice(["a", "b"], 300),
    }
    ids = {
        "row": rng.permutation(300),
        "key": [f"k{n}" for n in range(300)],
        "userId": rng.integers(0, 99, 300),
    }
    leaks = {
        "class": [f"{a}{b}" for a, b in zip(y, honest["town"], strict=True)],
        "score": y + rng.random(300),
    }
    data = Dataset(
        inputs_of({"m": pd.DataFrame(honest | ids | leaks)}, {}, "vector"), Split(np.arange(300)), y
    )
    with pytest.warns(UserWarning) as said:
        warn_of_suspects(data)
    assert "ids: 'row', 'key', 'userId'. " in str(said[0].message)
    assert "away: 'class', 'score'. " in str(said[1].message)
    values = Dataset(data.inputs, data.split, np.exp(leaks["score"]))
    with pytest.warns(UserWarning) as said:
        warn_of_suspects(values, classes=False)
    assert "away: 'score'. " in str(said[1].message)


_ROWS = st.tuples(
    st.none() | st.floats(-1e6, 1e6),
    st.sampled_from([None, "", "a", "b", "c"]),
    st.sampled_from([None, True, False]),
)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(_ROWS, min_size=2, max_size=20), st.lists(_ROWS, min_size=1, max_size=5))
def test_an_encoding_depends_on_the_training_rows_and_a_row_on_itself(train, others):
    table = pd.DataFrame(train + others, columns=list("xyz"))
    encoding = fitted(table, len(train))
    assert encoding == fitted(table[: len(train)])
    whole = encoding.apply(table)
    assert np.isfinite(whole).all()
    np.testing.assert_allclose(encoding.apply(table.iloc[-1:, ::-1]), whole[-1:], atol=1e-6)
