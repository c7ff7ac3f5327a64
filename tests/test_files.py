"""Untidy files give the clean file's rows, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from cases import DATA, dataset
from hypothesis import given
from hypothesis import strategies as st

from ppmix.data import sheets
from ppmix.data.files import read_table
from ppmix.data.sheets import Layout

FAITHFUL = dataset("faithful")
CSV = (DATA / "faithful.csv").read_text()
BODY = CSV.split("\n", 1)[1]
VELOCITIES = dataset("galaxies")["velocity"].tolist()


@pytest.fixture(params=["small", "large"])
def read(request, tmp_path, monkeypatch):
    """Each case goes to both parsers."""
    monkeypatch.setattr(sheets, "LARGE", 0 if request.param == "large" else sheets.LARGE)

    def read(content, name="data.csv", choice=None, **layout):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, Layout(**layout), **choice or {})

    return read


SAME_ROWS = {
    "clean": CSV,
    "byte-order mark": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old line ends": CSV.replace("\n", "\r"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "spaces": CSV.replace(",", "   "),
    "space after comma": CSV.replace(",", ", "),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": FAITHFUL.to_csv(index=False, decimal=","),
    "title": "Old Faithful, 1990\n\n" + CSV,
    "title just above": "Old Faithful,\n" + CSV,
    "comments": "# Exported: 2017-12-13\n# Rows, 272\n" + CSV,
    "blank rows": CSV.replace("\n", "\n\n  \n,\n", 3) + ",\n\n",
    "separator at the end": CSV.replace("\n", ",\n"),
    "pandas index": FAITHFUL.set_axis(FAITHFUL.index[::-1] * 3).to_csv(),
    "R's write.table": '"eruptions" "waiting"\n'
    + FAITHFUL.set_axis(range(1, 273)).to_csv(sep=" ", header=False),
    "NumPy's savetxt": "# eruptions waiting\n" + BODY.replace(",", " "),
    "line break in text": FAITHFUL.assign(note="a,\nb").to_csv(index=False),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_an_untidy_file_gives_the_clean_rows(read, name):
    table = read(SAME_ROWS[name])
    assert table.x.names == ("eruptions", "waiting")
    np.testing.assert_array_equal(table.x.x, FAITHFUL)


@pytest.mark.parametrize("text", [BODY, BODY.replace(",", ";").replace(".", ","), "# from the park\n" + BODY])
def test_without_a_header_the_first_row_is_data(read, text):
    table = read(text)
    np.testing.assert_array_equal(table.x.x, FAITHFUL)
    assert "no header" in table.notes[-1]


def column(cells, header="velocity\n"):
    return header + "".join(f"{cell}\n" for cell in cells)


COMMAS = [f"{v:,}" for v in VELOCITIES]
AMBIGUOUS = {
    "commas, one column": (column(COMMAS), "--thousands", {"thousands": ","}),
    "commas, quoted": (column(f'"{v}"' for v in COMMAS), "row 2.*'9,172'.*--thousands", {"thousands": ","}),
    "commas, no header": (column(COMMAS, ""), "inside numbers or between", {"thousands": ","}),
    "spaces": (column(v.replace(",", " ") for v in COMMAS), "'9 172'.*--thousands", {"thousands": " "}),
    "dots": (
        column((f"a;{v.replace(',', '.')}" for v in COMMAS), "n;v\n"),
        "--thousands",
        {"thousands": "."},
    ),
    "decimal commas": (column(f"{v},0" for v in VELOCITIES), "--decimal", {"decimal": ","}),
    "decimal commas, no header": (column((f"{v},0" for v in VELOCITIES), ""), "--decimal", {"decimal": ","}),
    "a comma in the name": (
        column((f"{v},0" for v in VELOCITIES), "v, km/s\n"),
        "--decimal",
        {"decimal": ","},
    ),
    "bare total": (column([*VELOCITIES, sum(VELOCITIES)]), "row 84.*--skip-last 1", {"skip_last": 1}),
    "labelled mean": (
        column([*(f"a,{v}" for v in VELOCITIES), "Mean,20828"], "n,v\n"),
        "row 84.*total",
        {"skip_last": 1},
    ),
    "footnote": (column([*VELOCITIES, "Source: a survey"]), "--skip-last 1", {"skip_last": 1}),
    "title, one column": (column(VELOCITIES, "Galaxies\nvelocity\n"), "--skip", {"skip": 1}),
    "pandas' name for a series": (column(VELOCITIES, "0\n"), "--header or --no-header", {"header": True}),
    "a year for a name": (
        column((f"g{v},{v}" for v in VELOCITIES), "name,1986\n"),
        "--header",
        {"header": True},
    ),
    "utf-16": (column(VELOCITIES).encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_file_names_the_option_that_reads_it(read, name):
    text, message, layout = AMBIGUOUS[name]
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, **layout).x.x.ravel().tolist() == VELOCITIES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("3.6O,79\n" + BODY, "row 1 could be column names or data"),
        (column([sum(VELOCITIES), *VELOCITIES]), "row 2 looks like a total"),
        ("a\nx\ny\n", r"no numeric columns: 'a' \(text\)"),
        ("a,a\n1.5,2\n3,4\n", "2 columns named 'a'"),
        (column(["about 9172", *VELOCITIES]), "row 2, column 'velocity' is 'about 9172'"),
        (CSV.replace("\n", "\nmin,min\n", 1), "row 2, column 'eruptions' is 'min'.*units"),
        (CSV + "\n4.1,7O\n" + BODY, "row 275, column 'waiting' is '7O'"),
        (CSV + BODY + "4.1\n" + BODY, "row 546 has 1 cell"),
        (CSV + BODY + "4,1,70\n", "row 546 has 3 cell"),
        ('a,note\n1.5,"open\n2.5,x\n3.5,y\n', "row 2 .* quotation mark"),
        ("a,note\n" + "1.5,x\n" * 400 + '1.5,"open\n2.5,x\n', "row 402 .* quotation mark"),
        ("a;b\n1,5;2\n2,25;3\n1.250;4\n", "row 4, column 'a' is '1.250'"),
        (column([1.5, '""', 2.5]), "empty .* row 3, column 'velocity'.*--drop-incomplete"),
    ],
    ids=lambda value: value[:25],
)
def test_a_faulty_file_is_refused_by_row(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_blank_rows_are_reported_and_keep_their_place_in_the_numbering(read):
    table = read(column([1.5, "", 2.5, ""]))
    assert (table.x.x.tolist(), table.rows.tolist()) == ([[1.5], [2.5]], [2, 4])
    assert table.notes == ["Passed over blank row 3."]


def test_penguins_lose_rows_only_when_asked(read):
    text = (DATA / "penguins.csv").read_text()
    with pytest.raises(ValueError, match="rows 5, 273, columns 'bill_length_mm'"):
        read(text)
    table = read(text, choice={"drop_incomplete": True})
    np.testing.assert_array_equal(table.x.x, dataset("penguins").select_dtypes("number").dropna())
    assert table.notes == ["Dropped incomplete rows 5, 273."]
    assert len(read(text, choice={"columns": ["year"]}).rows) == 344


def test_weights_and_exposures_are_not_features_and_follow_their_rows(read):
    text = "n,w,years\n3,2,0.5\n4,-999.0,1\n7,1,2\n"
    table = read(text, choice={"weight": "w", "exposure": "years", "drop_incomplete": True}, missing=["-999"])
    assert (table.x.x.tolist(), table.weight.tolist(), table.exposure.tolist()) == (
        [[3], [7]],
        [2, 1],
        [0.5, 2],
    )
    with pytest.raises(ValueError, match="both a feature and the weight"):
        read(text, choice={"weight": "w", "columns": ["n", "w"]})


def test_other_formats_give_the_same_rows(tmp_path):
    frame = FAITHFUL.assign(day=pd.Timestamp("1985-08-01"), who="A")
    frame.set_axis(frame.index * 2).to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        frame.to_excel(book, sheet_name="geyser", startrow=2, startcol=1)
        book.sheets["geyser"]["A1"] = "Old Faithful"
        dataset("galaxies").to_excel(book, sheet_name="sky", index=False)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    np.save(tmp_path / "a.npy", FAITHFUL.to_records(index=False))
    for path in tmp_path.iterdir():
        data = read_table(path, Layout()).x
        assert data.names == ("eruptions", "waiting")
        np.testing.assert_array_equal(data.x, FAITHFUL)
    assert read_table(tmp_path / "a.xlsx", Layout()).rows[0] == 4
    assert read_table(tmp_path / "a.xlsx", Layout(sheet="sky")).x.x.ravel().tolist() == VELOCITIES


def test_an_array_is_mapped_and_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", FAITHFUL.to_numpy())
    assert isinstance(read_table(tmp_path / "a.npy", Layout()).x, np.memmap)
    np.testing.assert_array_equal(read_table(tmp_path / "a.npy", Layout(), ["1"]).x.x, FAITHFUL[["waiting"]])
    np.save(tmp_path / "b.npy", np.array([{}, 1], object))
    with pytest.raises(ValueError, match="NumPy array of numbers"):
        read_table(tmp_path / "b.npy", Layout())


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "npy", "csv.gz"])
def test_a_file_that_is_not_what_its_name_says_is_refused(read, suffix):
    with pytest.raises(ValueError, match="the file cannot be"):
        read(CSV, f"a.{suffix}")


@given(
    st.lists(st.tuples(*[st.floats(-1e15, 1e15)] * 2), min_size=1, max_size=20),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", ".")]),
)
def test_numbers_survive_to_the_last_bit(rows, marks):
    frame = pd.DataFrame([(0.25, 0.5), *rows], columns=["a", "b"])
    sheet = sheets.from_text(frame.to_csv(index=False, sep=marks[0], decimal=marks[1]), Layout())
    np.testing.assert_array_equal(sheet.features().values, frame)
