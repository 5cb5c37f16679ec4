"""CSV output."""

import csv
import io

import pyarrow as pa
import pytest

from app.tables import write_csv


def write_and_parse(columns):
    return list(csv.reader(io.StringIO(write_csv(pa.table(columns), header=True).decode(), newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1-1", "@x", "\t=1", " =1", "'=1", '=a,"b"\n'])
def test_write_csv_escapes_formula_in_name_and_cell(text):
    assert write_and_parse({text: [text]}) == [["'" + text]] * 2


@pytest.mark.parametrize("text", ["-8.5", "+1e-3", "-2,5", "-", "+", "it's", "a;=1"])
def test_write_csv_keeps_harmless_text(text):
    assert write_and_parse({"v": [text]})[1] == [text]


def test_write_csv_formats_numbers_nulls_and_vectors():
    table = pa.table(
        {"id": [123456789012.0, None], "n": [-1.5, 7], "v": pa.array([[0.1, 2], None], pa.list_(pa.float64(), 2))}
    )
    assert write_csv(table, header=False) == b'123456789012,-1.5,"[0.1, 2]"\n,7,\n'
