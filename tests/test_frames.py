"""Which of a frame's columns become features, and what is said about the rest."""

import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import DATA, dataset

import ppmix
from ppmix.data import as_data
from ppmix.data.frames import feature_columns

MODEL = ppmix.GaussianMixture(2)
either_library = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])


@either_library
def test_only_measurements_are_features(make):
    days = np.arange("2020-01-01", "2020-01-04", dtype="datetime64[D]").astype("datetime64[ms]")
    columns = {
        "Unnamed: 0": [4, 9, 2],
        "a": [1.5, 2.5, 3.5],
        "who": ["x", "y", "z"],
        "day": days,
        "written": ["01.02.2020", "02.02.2020", "03.02.2020"],
        "month": ["2020_01", "2020_02", "2020_03"],
        "flag": [True, False, True],
        "patient_id": [17, 4, 230],
        "nothing": [np.nan] * 3,
        "b": [1, 2, 3],
        "c": ["7", " 8.5", "1e2"],
        "d": [Decimal("0.5")] * 3,
    }
    data = as_data(MODEL, make(columns))
    assert data.names == ("a", "b", "c", "d")
    assert data.x.tolist() == [[1.5, 1, 7, 0.5], [2.5, 2, 8.5, 0.5], [3.5, 3, 100, 0.5]]
    assert data.left_out == {
        "Unnamed: 0": "row index",
        "who": "text",
        "day": "dates",
        "written": "dates",
        "month": "text",
        "flag": "true or false",
        "patient_id": "row index",
        "nothing": "empty",
    }


def test_a_first_column_that_counts_the_rows_is_an_index_but_data_that_resemble_one_are_not():
    faithful = dataset("faithful")
    assert feature_columns(faithful.reset_index(names="X")).left_out == {"X": "row index"}
    assert feature_columns(pd.DataFrame({"t": range(50)})).names == ("t",)
    assert feature_columns(pd.DataFrame({"index": [0.5, 1.5], "id": [1, 1]})).names == ("index", "id")


def test_categories_are_not_features_even_when_coded_as_numbers():
    frame = pd.DataFrame({"a": [1.0, 2.0], "site": pd.Categorical([1, 2])})
    assert feature_columns(frame).left_out == {"site": "categories"}


@either_library
@pytest.mark.parametrize("cell", ["about 3", "3,6", "12%"])
def test_one_stray_cell_is_named(make, cell):
    with pytest.raises(ValueError, match=f"row 2, column 'b' is '{cell}'"):
        feature_columns(make({"a": [1, 2, 4, 3], "b": ["1", "2", cell, "4"]}))


@pytest.mark.parametrize(
    "frame",
    [
        dataset("penguins"),
        dataset("penguins").convert_dtypes(),
        dataset("penguins").convert_dtypes(dtype_backend="pyarrow"),
        pl.read_csv(DATA / "penguins.csv", null_values="NA"),
    ],
    ids=["numpy", "nullable", "arrow", "polars"],
)
def test_empty_cells_are_named_and_complete_rows_are_read(frame):
    with pytest.raises(ValueError, match=r"rows 3, 271, columns 'bill_length_mm'.*'body_mass_g';"):
        feature_columns(frame)
    values, _, left_out = feature_columns(frame[:3])
    assert values[0].tolist() == [39.1, 18.7, 181, 3750, 2007]
    assert list(left_out) == ["species", "island", "sex"]


def test_names_need_not_be_text_but_must_differ():
    assert feature_columns(pd.DataFrame([[1.0, 2.0]])).names == ("0", "1")
    assert feature_columns(pd.DataFrame({("a", "x"): [1.0], ("a", "y"): [2.0]})).names == ("a x", "a y")
    assert feature_columns(pd.DataFrame({"to_frame": [1.0], "get_columns": [2.0]})).values.shape == (1, 2)
    with pytest.raises(ValueError, match="2 columns named '1'"):
        feature_columns(pd.DataFrame([[1.0, 2.0]], columns=[1, "1"]))


@either_library
def test_new_rows_are_matched_by_name(make):
    like = as_data(MODEL, make({"a": [1.0], "b": [2.0]}))
    assert as_data(MODEL, make({"z": [0], "b": [5], "a": [6]}), like=like).x.tolist() == [[6, 5]]
    with pytest.raises(ValueError, match="no column 'a'; it has 'b', 'c'"):
        as_data(MODEL, make({"b": [5], "c": [6]}), like=like)


def test_a_one_column_frame_keeps_its_feature_axis_and_a_series_is_a_vector():
    frame = dataset("discoveries")
    like = as_data(MODEL, frame)
    assert not like.vector and as_data(MODEL, frame["discoveries"]).vector
    assert as_data(MODEL, pd.Series([4, 5]), like=like).x.tolist() == [[4], [5]]
    with pytest.raises(ValueError, match="no column 'discoveries'"):
        as_data(MODEL, pd.Series([4, 5], name="other"), like=like)


def test_columns_are_chosen_on_no_rows():
    values, names, left_out = feature_columns(dataset("insect_sprays").iloc[:0])
    assert (values.shape, names, left_out) == ((0, 1), ("count",), {"spray": "text"})


@either_library
def test_a_numeric_frame_is_copied_once(make):
    frame = make({"a": np.random.default_rng(0).random(100_000), "b": np.arange(100_000) % 7})
    tracemalloc.start()
    data = as_data(MODEL, frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * data.x.nbytes
    np.testing.assert_array_equal(data.x, frame.to_numpy())


def test_polars_input_does_not_import_pandas():
    script = (
        "import sys, polars; from ppmix.data.frames import feature_columns\n"
        "feature_columns(polars.DataFrame({'a': [1.0], 'b': ['x']})); assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
