import datetime
import decimal
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer

from fit_jax.data import kinds
from fit_jax.data.cells.dates import Date
from fit_jax.data.cells.numbers import Number
from fit_jax.data.dataset import Dataset, inputs_of
from fit_jax.data.review import column_kinds, warn_of_suspects
from fit_jax.data.splits import Split
from fit_jax.migrations import from_format_2
from sweep_jax.blocks import Lazy

SENTENCES = [
    "the fit is very good",
    "the fit is very poor",
    "a good dress for the price",
    "poor cloth for a dress",
]


def fitted(table, train=None, **declared):
    table = pd.DataFrame(table)
    data = Dataset(
        inputs_of({"t": table}, declared | {"t": "table"}, "vector"), Split(np.arange(train or len(table)))
    )
    encoding = data.fit_encoding("t")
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


def numbers(cells, new=None, option=""):
    column = Number.fit(cells := pd.Series(cells, dtype=object), option)
    return column.encode(cells if new is None else pd.Series(new))[:, 0].tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$76,705", "$1,200"], [76705, 1200]),
        (["-$5.50", "($3)", "0"], [-5.5, -3, 0]),
        (["1.234,5 €", "2.000 €"], [1234.5, 2000]),
        (["75,792", "980"], [75792, 980]),
        (["75,792", "1,234,567"], [75792, 1234567]),
        (["75 792", "1'200", "1,23,456"], [75792, 1200, 123456]),
        (["1.250", "980"], [1250, 980]),
        (["1.250", "2.375"], [1.25, 2.375]),
        (["2,125", "0,5"], [2.125, 0.5]),
        (["3%", "12.5 %"], [0.03, 0.125]),
        (["5 kg", "7.5kg", "−1"], [5, 7.5, -1]),
        (["08:30", "8:30 PM", "12:00 am"], [30600, 73800, 0]),
        (["18.00.00", "07.30.15"], [64800, 27015]),
        ([datetime.time(0, 1), datetime.time(1)], [60, 3600]),
        (["1 days 02:00:00", "-1 days +23:00:00", "2 days", "26:00:01"], [93600, -3600, 172800, 93601]),
        (["PT1H30M", "2h 5m"], [5400, 7500]),
        (["1 hour", "36 hours"], [1, 36]),
        (["USD 1,200.50", "USD 7"], [1200.5, 7]),
        ([decimal.Decimal("1.5"), 2], [1.5, 2]),
    ],
)
def test_amounts_times_and_durations_are_numbers(cells, expected):
    assert fitted({"c": cells}).column_kinds() == {"c": "number"}
    assert numbers(cells) == expected


def test_new_amounts_are_read_as_in_training_or_refused():
    assert numbers(["1,200", "980"], ["2,125"]) == numbers(["2,125"], option="point") == [2125]
    assert numbers(["2,125"], option="comma") == [2.125]
    assert numbers(["$5", "$6"], [7]) == [7]
    for cells, new in [(["3%"], [3]), (["5 kg"], ["5000 g"]), (["$5"], ["€5"]), (["1.5"], ["2,125"])]:
        with pytest.raises(ValueError, match=r"in one unit|number:point"):
            numbers(cells, new)


def test_a_level_in_another_case_or_without_its_zeros_is_the_same_level():
    encoding = fitted({"c": ["Ayr", "01067", "1.10", "AA", "aa"] * 2})
    trained = encoding.apply(pd.DataFrame({"c": ["Ayr", "01067", "1.10", "aa"]}))
    np.testing.assert_array_equal(encoding.apply(pd.DataFrame({"c": ["AYR", 1067, 1.1, "aa"]})), trained)
    with pytest.raises(ValueError, match="'Aa' in row 0, which may be one of several levels"):
        encoding.apply(pd.DataFrame({"c": ["Aa"]}))


def test_new_dates_may_have_any_unambiguous_spelling_but_no_other_kind_of_zone():
    days = pd.date_range("2019-01-02", periods=60, freq="17D")
    encoding = fitted({"c": days.strftime("%m/%d/%Y")})
    for spelling in ("%d/%m/%Y", "%d %b %y", "%Y-%m-%d-%H:%M:%S", "%d.%m.%Y %H.%M.%S"):
        found = encoding.apply(pd.DataFrame({"c": days.strftime(spelling)}))
        np.testing.assert_allclose(found, encoded({"c": days}), atol=1e-5)
    zoned = days.tz_localize("Asia/Tokyo")
    with pytest.raises(ValueError, match="has a time zone, unlike"):
        encoding.apply(pd.DataFrame({"c": zoned}))
    encoding = fitted({"c": zoned.astype(str)})
    np.testing.assert_allclose(
        encoding.apply(pd.DataFrame({"c": zoned.tz_convert("UTC")})), encoded({"c": zoned})
    )
    with pytest.raises(ValueError, match="has no time zone, unlike"):
        encoding.apply(pd.DataFrame({"c": days}))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["9999-12-31", "1600-02-29"], ["9999-12-31", "1600-02-29"]),
        (["31/12/9999", "01/02/2020"], ["9999-12-31", "2020-02-01"]),
        (
            ["31/12/41", "01/02/68", "01/02/85", "29/02/04"],
            ["1941-12-31", "1968-02-01", "1985-02-01", "2004-02-29"],
        ),
        (["31/12/27", "01/02/33"], ["2027-12-31", "2033-02-01"]),
    ],
)
def test_far_years_and_years_of_two_digits(cells, expected):
    days = Date.fit(cells := pd.Series(cells), "").days(cells)
    assert days.tolist() == np.array(expected, "datetime64[D]").astype(int).tolist()


@pytest.mark.parametrize(
    "words",
    [
        ("मिला", "मैला"),
        ("படி", "பாடு"),
        ("😡", "😊"),
        ("ดี", "ดุ"),
        ("好", "差"),
        ("كَتَب", "كُتُب"),
        ("👍🏽", "👎🏽"),
    ],
)
def test_words_of_any_script_are_told_apart_and_never_spelled_out(words):
    table = pd.DataFrame({"c": [f"call jane doe {word}" for word in words * 2]})
    encoding = fitted(table, c="text")
    first, second = encoding.apply(table)[:2]
    assert abs(first - second).max() > 0.1
    saved = json.dumps(kinds.described(encoding), ensure_ascii=False)
    assert not any(word in saved for word in ("jane", *words))


def test_kinds_are_declared_by_column_or_for_a_whole_input():
    values = {"m": pd.DataFrame({"zip": [1, 1, 2, 2], "age": [1, 2, 3, 4]}), "n": np.ones((4, 2))}
    for declared, expected in [({"zip": "category"}, "number"), ({"m": "category"}, "category")]:
        data = Dataset(inputs_of(values, declared, "vector"), Split(np.arange(4))).encoded()
        listed = {"m": {"zip": "category", "age": expected}, "n": {"n": "vector"}}
        assert column_kinds(data.encodings, {}) == listed
    with pytest.raises(ValueError, match=r"(?s)not zap to category.*not age to colour"):
        inputs_of(values, {"zap": "category", "age": "colour"}, "vector")


def test_a_columns_kind_does_not_depend_on_the_others():
    table = pd.DataFrame(
        {"a": ["01", "2"] * 2, "b": [True, False] * 2, "c": pd.Categorical([5, 7] * 2), "d": "1.5"}
    )
    for other in ([1, 2, 3, 4], [1, 2, 3, None]):
        data = Dataset(inputs_of({"m": table.assign(e=other)}, {}, "vector"), Split(np.arange(4))).encoded()
        found = column_kinds(data.encodings, {})["m"]
        assert list(found.values()) == ["category", "boolean", "category", "number", "number"]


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
    with pytest.raises(ValueError, match=r"no\.png is not a file"):
        data.encodings[0].apply(pd.DataFrame({"photo": ["no.png"]}))


def test_every_format_of_image_is_read_upright(tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(255, size=(8, 12), dtype=np.uint8))
    image.save(tmp_path / "a.png")
    image.rotate(90, expand=True).save(tmp_path / "a.tif", tiffinfo={274: 6})
    image.save(tmp_path / "a.tga")
    table = pd.DataFrame({"photo": [tmp_path / f"a.{suffix}" for suffix in ("png", "tif", "tga")]})
    data = Dataset(inputs_of({"m": table}, {}, "vector"), Split(np.arange(3))).encoded()
    np.testing.assert_array_equal(data.values[0][1:], data.values[0][:2])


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
    declared = {"y": "category", "z": "boolean"}
    encoding = fitted(table, len(train), **declared)
    assert encoding == fitted(table[: len(train)], **declared)
    whole = encoding.apply(table)
    assert np.isfinite(whole).all()
    np.testing.assert_allclose(encoding.apply(table.iloc[-1:, ::-1]), whole[-1:], atol=1e-6)


def test_a_text_column_of_format_2_keeps_its_words_and_no_longer_spells_them():
    """Its tokens broke at vowel signs, so मिला was म and ल."""
    old = {"kind": "text", "terms": ["fit", "म ल"], "weights": [3.0, 4.0]}
    table = {"kind": "table", "name": "t", "shape": [2], "offset": [0, 0], "columns": {"c": old}}
    saved = from_format_2({"encodings": [table], "layouts": {"t": {"columns": [], "numbers": [400.0]}}})
    found = kinds.restored(saved["encodings"][0]).apply(pd.DataFrame({"c": ["Fit मिला"]}))
    np.testing.assert_allclose(found, [[0.6, 0.8]], atol=1e-6)
    assert "fit" not in json.dumps(saved) and saved["layouts"] == {"t": {"columns": ["400"]}}
