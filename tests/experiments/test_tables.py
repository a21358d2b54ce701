"""Tables in every format, as people save them."""

import bz2
import gzip
import io
import lzma
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from experiments.harness.errors import UserError, as_user_error
from experiments.readers.gathered import as_inputs, gathered
from experiments.readers.own_data import open_data
from fit_jax.data.cells import registry
from fit_jax.data.cells.base import distinct_texts
from sweep_jax import memory

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
reuses_its_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

MIXED = pd.DataFrame(
    {
        "id": ["007", "010", "x"],
        "a_1": [1.5, 0.1, -2.125],
        "a_2": [3, 4, 5],
        "size": [0.25, None, 7.0],
        "sold": [True, False, True],
        "town": ["Zoë", None, "+1 x"],
        "note": ['He said "no";\nthen, yes', "ok", None],
        "day": pd.to_datetime(["2026-01-02", None, "1999-12-31"]),
        "label": ["cat", "dog", "cat"],
    }
)
WRITERS = {
    "t.csv": lambda table, path: table.to_csv(path, index=False),
    "t.tsv": lambda table, path: table.to_csv(path, sep="\t", na_rep="NA"),
    "T.CSV.GZ": lambda table, path: table.to_csv(path, sep=";", decimal=",", compression="gzip"),
    **dict.fromkeys(["t.csv.bz2", "t.csv.xz", "t.csv.zip", "t.zip", "t.gz"], pd.DataFrame.to_csv),
    "t.parquet": pd.DataFrame.to_parquet,
    "indexed.parquet": lambda table, path: (
        table.set_index("id").astype({"town": "category"}).to_parquet(path)
    ),
    "nullable.parquet": lambda table, path: table.convert_dtypes().to_parquet(path),
    "t.xlsx": lambda table, path: table.to_excel(path, index=False),
    "offset.xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(text, /, labels=("label",), **wanted):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_data("t.csv", "", labels, 32, **wanted)


def values(source, name):
    """Returns the cells as their kinds read them: rows if all are numbers, and otherwise columns."""
    features = source.features("modalities", name)
    source.check()
    kinds = [f"{column}={kind}" for column, kind in source.wanted.kinds.items()]
    (typed,) = as_inputs([features], kinds, "vector").values()
    found = {}
    for column, cells in typed.values.items():
        kind = typed.column_kinds.get(column, "number")
        with as_user_error(f"column '{column}' "):
            if kind.startswith(("number", "boolean")):
                numbers = registry.restored(
                    registry.fitted(cells.dropna(), kind) if cells.count() else {"kind": kind}
                )
                cells = pd.Series(numbers.encode(cells)[:, 0])
            else:
                cells = by_text(cells)
        found[column] = cells.astype(object).where(cells.notna(), None).tolist()
    numbers = all(kind.startswith("number") for kind in typed.column_kinds.values())
    return [list(row) for row in zip(*found.values(), strict=True)] if numbers else found


def by_text(cells):
    places, texts = distinct_texts(cells)
    return texts.str.removesuffix(" 00:00:00").reindex(places)


def columns(source, name):
    return source.features("modalities", name).layout["columns"]


@pytest.mark.parametrize("storage", ["python", "pyarrow"])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_cells(name, storage):
    WRITERS[name](MIXED, name)
    with pd.option_context("mode.string_storage", storage):
        source = open_data(name, "", ["label"], 32)
        assert source.ids().tolist() == ["007", "010", "x"]
        assert source.labels("label", "label").tolist() == ["cat", "dog", "cat"]
        assert values(source, "a") == [[1.5, 3], [0.1, 4], [-2.125, 5]]
        assert values(source, "size:day") == {
            "size": [0.25, None, 7],
            "sold": [1, 0, 1],
            "town": ["Zoë", None, "+1 x"],
            "note": ['He said "no";\nthen, yes', "ok", None],
            "day": ["2026-01-02", None, "1999-12-31"],
        }


@reuses_its_folder
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5),
    st.sampled_from(["%r", "%.17g", "%.18e"]),
)
def test_numbers_are_read_to_the_last_bit(numbers, spelling):
    source = opened("a,label\n" + "".join(f"{spelling % number},x\n" for number in numbers))
    assert np.array(values(source, "a")).tobytes() == np.array(numbers).tobytes()


@reuses_its_folder
@given(st.lists(st.text('ab ,;"\n\té', min_size=0), min_size=2, max_size=6), st.sampled_from(",;\t|"))
@example(["", "\t\n;\t\n\t"], ",")
@example(["one;\ntwo;\nthree;\nfour;", "five"], ",")
def test_any_text_is_read_as_it_was_written(cells, separator):
    cells = [f"a{cell}b" for cell in cells]
    table = pd.DataFrame({"n": 1.5, "note": cells, "label": "x"})
    assert values(opened(table.to_csv(index=False, sep=separator)), "note") == {"note": cells}


def test_lines_and_cells_may_be_of_any_length():
    names = [f"gene_{place}" for place in range(7000)]
    source = opened(
        f"{','.join(names)},note,label\n" + f"{'0.1234567890123456789,' * 7000}{'w' * 140_000},x\n"
    )
    assert source.features("modalities", "gene").values.shape == (1, 7000)
    assert len(values(source, "note")["note"][0]) == 140_000


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32"])
def test_another_encoding_is_named_as_the_cause_and_read_when_it_is_given(encoding):
    contents = "a,label\r\n1.5,déçu\r\n".encode(encoding)
    with pytest.raises(UserError, match=r"not text in utf-8.*--encoding"):
        opened(contents)
    assert opened(contents, encoding=encoding).labels("label", "label").tolist() == ["déçu"]
    with pytest.raises(UserError, match="--encoding: 'zip' is unknown"):
        opened(contents, encoding="zip")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a,tags,label\n2.125,"1,2",p\n0.5,3,q\n', [2.125, 0.5]),
        ("a;tags;label\n2.125;1,2;p\n0.5;3;q\n", [2.125, 0.5]),
        ("a;b;label\n2,125;1,2;p\n3,000;3;q\n", [2.125, 3]),
        ("a;b;label\n2.125;1,2;p\n3.000;3;q\n", "'2.125' in row 2.*number:point"),
        ('a,label\n"2,125",p\n0.5,q\n', [2125, 0.5]),
        ('a,b,label\n"2,125",0.5,p\n', "'2,125' in row 2.*number:point"),
        ('a,b,tags,label\n1.250,0.5,"1,2",p\n', "'1.250' in row 2.*number:point"),
    ],
)
def test_a_columns_own_decimal_mark_comes_before_that_of_the_others(text, expected):
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            values(opened(text), "a")
    else:
        assert np.ravel(values(opened(text), "a")).tolist() == expected


@pytest.mark.parametrize("cells", ["309_1 309_2", "02.01.2026 03.01.2026", "2026-01-02 2026-01-03", "S M 4"])
def test_codes_and_dates_stay_text(cells):
    text = "a;label\n" + "".join(f"{cell};x\n" for cell in cells.split())
    assert values(opened(text), "a") == {"a": cells.split()}


def test_new_rows_are_read_in_the_form_of_the_training_rows():
    layout = opened("code,n,label\nA7,1,x\nB,,y\n").features("modalities", "*").layout
    new = opened("N;CODE\n2;007\n", [], inputs={"x": layout}).features("modalities", "x", layout).values
    assert new.to_dict("list") == {"code": ["007"], "n": ["2"]}


@pytest.mark.parametrize(
    "text",
    [
        "a_1\ta_2\ta_3\ta_4\tlabel\ns0\t0.5\t1\t2\t3\tp\ns1\t1.5\t1\t2\t3\tq\n",
        "a_1\tlabel\ns0\t0.5\tp\ns1\t1.5\tq\n",
        '"a_1" "label"\n"s0" 0.5 "p"\n"s1" 1.5 "q"\n',
        '"a_1","label"\n"s0",0.5,"p"\n"s1",1.5,"q"\n',
    ],
)
def test_the_header_of_rs_write_table_lacks_the_row_names(text):
    source = opened(text)
    assert (source.ids().tolist(), values(source, "a_1")) == (["s0", "s1"], [[0.5], [1.5]])


def test_decimal_commas_without_quotes_are_not_taken_for_row_names():
    with pytest.raises(UserError, match="row 2 has 4 columns, row 3 has 4"):
        opened("id,a,label\n1,0,5,p\n2,1,5,q\n")


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_the_header_of_savetxt(separator):
    header = separator.join(["a1", "a2", "label"])
    np.savetxt(file := io.BytesIO(), [[0.5, 2, 1], [3, 4, 0]], delimiter=separator, header=header)
    assert values(opened(file.getvalue()), "a") == [[0.5, 2], [3, 4]]
    assert values(opened(file.getvalue(), ["a1"]), "*") == [[2, 1], [4, 0]]


@pytest.mark.parametrize("title", ["Export,2026-01-02\n", "My data, wave 2, final\n\n", "A,b,c,d,e\n"])
def test_a_title_may_be_as_wide_as_the_table(title):
    assert values(opened(f"{title}a,label\n1,x\n2,y\n"), "a") == [[1], [2]]


@pytest.mark.parametrize("header", ["400.5,401.0,401.5,label", "400,5;401,0;401,5;label"])
def test_wavelengths_may_name_the_columns(header):
    source = opened(f"{header}\n" + (";" if ";" in header else ",").join("123x"))
    assert values(source, "*") == values(source, "40*") == [[1, 2, 3]]


def labels(cells, flag="label", **flags):
    text = "a;label\n" + "".join(f"1;{cell}\n" for cell in cells.split())
    return gathered(opened(text, **flags), {flag: "label"}, "modalities", {"a": None})[0][flag].tolist()


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        ("AA aa", {"match_case": True}, ["AA", "aa"]),
        ("Cat cat dog", {"merge_case": True}, ["Cat", "Cat", "dog"]),
        ("NA EU", {"na": "name"}, ["NA", "EU"]),
        ("NA EU ? US", {"na": "missing"}, ["EU", "US"]),
        ("1 NA 2", {"na": "missing"}, [1, 2]),
        ("3.1 3.10", {"task": "classification"}, ["3.1", "3.10"]),
        ("3.1 3.10 4", {"task": "regression"}, [3.1, 3.1, 4]),
        ("0,5 2", {}, [0.5, 2]),
        ("$1,200 $30", {}, [1200, 30]),
        ("007 010", {}, ["007", "010"]),
    ],
)
def test_labels_in_a_text_file_are_read_as_the_flags_say(cells, flags, expected):
    assert labels(cells, **flags) == expected


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ("AA aa", "'AA' and 'aa'.*--match_case.*--merge_case"),
        ("NA EU", "row 2.*--na=missing.*--na=name"),
        ("3.1 3.10", "--task=classification.*--task=regression"),
    ],
)
def test_labels_that_have_two_readings_are_refused_with_a_flag_for_each(cells, words):
    with pytest.raises(UserError, match=words):
        labels(cells)


def test_na_among_numbers_is_missing():
    for other in ("0", "1,5", "TRUE"):
        with pytest.raises(UserError, match="'NA' is missing"):
            opened(f"a;label\n1;NA\n2;{other}\n").labels("label", "label")


@pytest.mark.parametrize("saved", [1, 2, 3])
@pytest.mark.parametrize("index", [["k", "b"], [7, 3], [0, 1]], ids=str)
def test_a_saved_index_names_the_rows_and_is_no_feature(index, saved):
    text = pd.DataFrame({"a": [0.5, 1.5], "label": ["p", "q"]}, index).to_csv()
    for _ in range(saved - 1):
        text = pd.read_csv(io.StringIO(text)).to_csv()
    source = opened(text)
    assert (list(map(str, source.ids())), columns(source, "*")) == (list(map(str, index)), ["a"])


def test_tables_are_joined_by_row_names_unless_those_only_count():
    pd.DataFrame({"label": ["p", "q"]}, ["k", "b"]).to_csv("labels.csv")
    pd.DataFrame({"a": [1, 2]}, ["b", "k"]).to_parquet("sound.parquet")
    assert values(open_data("labels.csv,sound.parquet", "", ["label"], 32), "sound") == [[2], [1]]
    pd.DataFrame({"label": ["p", "q"]}).to_csv("labels.csv")
    pd.DataFrame({"a": [1, 2]}).to_csv("sound.csv")
    with pytest.raises(UserError, match="no column 'id'"):
        open_data("labels.csv,sound.csv", "", ["label"], 32)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("x=p*", ["pA_N PB_N"]),
        ("x=case:p*,y=case:P*", ["pA_N", "PB_N"]),
        ("y=rest:*_N,x=case:p*", ["PB_N C_N", "pA_N"]),
        ("x=*_N,y=rest:*", ["pA_N PB_N C_N", "class site"]),
        ("x=C_N,y=rest:*+not:class+not:case:P*", ["C_N", "pA_N site"]),
    ],
)
def test_patterns_tell_letter_case_and_name_the_remaining_columns(groups, expected):
    text = "MouseID,pA_N,PB_N,C_N,class,site,label\n3_1,1,2,3,c,s,x\n"
    source = opened(text, ["label", "mouseid:before:_"], inputs=dict.fromkeys(groups.split(",")))
    assert [" ".join(columns(source, name)) for name in groups.split(",")] == expected


def test_columns_that_differ_only_in_letter_case_can_be_told_apart():
    source = opened("p1,P1,label\n1,2,x\n")
    assert (values(source, "case:p*"), values(source, "case:P1")) == ([[1]], [[2]])


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ("before:.", ["309", "18"]),
        ("after:.", ["10", "2"]),
        (r"match:\d", ["3", "1"]),
        (r"match:(\d)\.", ["9", "8"]),
    ],
)
def test_labels_may_be_a_part_of_a_column(part, expected):
    source = opened("mouse,label\n309.10,x\n18.2,y\n", ["label", f"Mouse:{part}"])
    assert source.labels_or_part("group", f"Mouse:{part}").tolist() == expected
    with pytest.raises(UserError, match=r"--group: '309\.10' in 'mouse' has no part for before:_"):
        source.labels_or_part("group", "mouse:before:_")


def test_rows_are_named_by_their_line_past_cells_of_several_lines():
    with pytest.raises(UserError, match=r"row 6 has 2 columns.*\n.*row 5, column 'label': ''"):
        opened('a,note,label\n1,"two\nlines",p\n\n2,,\n3,cut\n').labels("label", "label")
    with pytest.raises(UserError, match='row 3: a " opens'):
        opened('a,label\n1,p\n2,"q\n3,p\n')


def test_parquet_lists_are_columns_and_other_nested_cells_are_refused():
    table = pd.DataFrame({"e": [[1, 2], None], "odd": [{"a": 1}, {"a": 2}], "label": [0, 1]})
    table.to_parquet("t.parquet")
    source = open_data("t.parquet", "", ["label"], 32)
    np.testing.assert_equal(values(source, "e"), [[1, 2], [None, None]])
    with pytest.raises(UserError, match="holds lists"):
        values(source, "odd")


def test_a_workbooks_sheet_is_chosen_and_read_below_its_title():
    book = openpyxl.Workbook()
    for title in ("data", "notes"):
        for row in (["Results"], [], ["a", "b", "label"], [1, "#DIV/0!", "x"], [2.125, 3, "y"]):
            (book[title] if title in book else book.create_sheet(title)).append(row)
    book.save("t.xlsx")
    with pytest.raises(UserError, match=r"sheets data, notes. Choose one with --sheet"):
        open_data("t.xlsx", "", ["label"], 32)
    assert values(open_data("t.xlsx", "", ["label"], 32, sheet="Data"), "*") == [[1, None], [2.125, 3]]


def test_merged_cells_are_filled_and_a_merged_title_is_no_header():
    book = openpyxl.Workbook()
    for row in (["Doses"], ["a", "b", "label"], [5, 1, "x"], [None, 2], [7, None, "y"]):
        book.active.append(row)
    book.create_sheet("Read me", 0).append(["Doses are in mg."])
    book.active = 1
    for cells in ("A1:C1", "A3:A4", "C3:C4", "A5:B5"):
        book.active.merge_cells(cells)
    book.save("t.xlsx")
    source = open_data("t.xlsx", "", ["label"], 32)
    assert values(source, "*") == [[5, 1], [5, 2], [7, 7]]
    assert source.labels("label", "label").tolist() == list("xxy")
    book.active["B3"] = "=1+1"
    book.save("t.xlsx")
    with pytest.raises(UserError, match="formulas without values, as in B3"):
        open_data("t.xlsx", "", ["label"], 32)


@pytest.mark.parametrize("claimed", [b"A1:XFD1048576", b"A1:B2"])
def test_a_workbook_is_read_whatever_size_it_claims(claimed):
    MIXED.to_excel("plain.xlsx", index=False)
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("t.xlsx", "w") as wrong:
        for name in plain.namelist():
            wrong.writestr(name, plain.read(name).replace(b'ref="A1:I4"', b'ref="%s"' % claimed))
        assert claimed in wrong.read("xl/worksheets/sheet1.xml")
    assert open_data("t.xlsx", "", ["label"], 32).labels("label", "label").tolist() == ["cat", "dog", "cat"]


def test_parquet_keeps_the_types_that_it_declares():
    table = pd.DataFrame({"site": pd.Categorical([10, 70]), "zip": ["02139", "10001"], "label": [0, 1]})
    table.assign(stay=pd.to_timedelta([1, 2], "h"), ward=pd.array([None, 3], "Int64")).to_parquet("t.parquet")
    found = values(open_data("t.parquet", "", ["label"], 32), "*")
    assert found == {"site": ["10", "70"], "zip": ["02139", "10001"], "stay": [3600, 7200], "ward": [None, 3]}


def test_parquet_in_parts_is_one_table_and_a_slice_keeps_its_row_numbers():
    table = pd.DataFrame(
        {"a": [1.5, 2, 3, 4], "label": ["250.1", "250.10", "NA", "na"], "site": list("xxyy")}
    )
    Path("parts").mkdir()
    table[:2].to_parquet("parts/part-0.parquet", index=False)
    table[2:].to_parquet("parts/part-1.parquet", index=False)
    table.to_parquet("sites", partition_cols=["site"])
    for name in ("parts", "sites"):
        source = open_data(name, "", ["label"], 32)
        assert values(source, "*") == {"a": [1.5, 2, 3, 4], "site": list("xxyy")}
        assert source.labels("label", "label").tolist() == table.label.tolist()
    table[2:].to_parquet("t.parquet")
    assert open_data("t.parquet", "", ["label"], 32).ids().tolist() == ["2", "3"]


@pytest.mark.parametrize("closing", ['"it was', 'it was 5"', "it was"])
def test_a_stray_quote_swallows_no_rows(closing):
    with pytest.raises(UserError, match='row 3: a " opens'):
        opened(f'label\ttext\np\tfine\nq\t"so bad\np\tgood\nq\t{closing}\np\tgood\n')


@pytest.mark.parametrize("name", ["t.csv.bz2", "t.csv.xz", "T.CSV.GZ", "t.csv.zip", "t.parquet", "t.xlsx"])
def test_a_file_that_is_cut_short_is_named(name):
    WRITERS[name](MIXED, name)
    Path(name).write_bytes(Path(name).read_bytes()[:-40])
    with pytest.raises(UserError, match=f"Cannot read {name}"):
        open_data(name, "", ["label"], 32)


def write_zip(path, contents):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("t.csv", contents)


def write_far_cell(path, _):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = "label"
    book.save(path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.csv.gz", lambda path, contents: path.write_bytes(gzip.compress(contents[: 10**6]) * 200)),
        ("t.csv.bz2", lambda path, contents: path.write_bytes(bz2.compress(contents[: 10**6]) * 200)),
        (
            "t.csv.xz",
            lambda path, contents: path.write_bytes(lzma.compress(contents[: 10**6], preset=0) * 200),
        ),
        ("t.zip", write_zip),
        ("t.xlsx", write_zip),
        ("far.xlsx", write_far_cell),
        (
            "t.parquet",
            lambda path, contents: pd.DataFrame({"a": np.frombuffer(contents, "u1")}).to_parquet(path),
        ),
    ],
)
def test_a_file_that_expands_past_the_memory_is_refused_before_it_does(name, write, monkeypatch):
    write(Path(name), b"1" * 15_000_000)
    monkeypatch.setattr(memory, "host_bytes", lambda: 10**8)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=name):
            open_data(name, "", ["label"], 32)
        assert tracemalloc.get_traced_memory()[1] < 6 * 10**7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "words"),
    [("t.parquet", "`tables` extra"), ("t.xlsx", "`tables` extra"), ("t.h5ad", "`anndata` extra")],
)
def test_a_format_that_cannot_be_read_says_why(name, words, monkeypatch):
    Path(name).touch()
    for library in ("pyarrow", "openpyxl", "anndata"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UserError, match=words):
        open_data(name, "", ["label"], 32)
