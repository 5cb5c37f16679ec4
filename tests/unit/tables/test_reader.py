"""Headers, footers and summary rows."""

import pytest

from tests.unit.tables.helpers import CANONICAL_BODY, read_appended_values, read_schema, read_values, upload_content
from tests.unit.tables.saved_files import SAVED_FILES

TWO_ROW_HEADER_CSV = "In,,Out,,\nmin,max,min,max,kind\n" + "1.5,2,3,4,a\n2.5,3,4,5,b\n" * 2
NORTH = "north,10,100.5\nnorth,11,103.5\n"
SOUTH = "south,20,200.5\nsouth,21,203.5\n"
SALES_HEADER = "label,units,revenue\n"


@pytest.mark.parametrize(
    ("content", "names"),
    [
        pytest.param(CANONICAL_BODY, ["c1", "c2", "c3"], id="no_header"),
        pytest.param("1,2,a\n8,9,b\n", ["c1", "c2", "c3"], id="two_rows"),
        pytest.param("red,big,a\nred,small,b\nblue,big,a\n", ["c1", "c2", "c3"], id="categories"),
        pytest.param("08:15,a\n09:30,b\n10:00,c\n", ["c1", "c2"], id="times"),
        pytest.param("hue,size,kind\nred,small,b\nblue,big,a\n", ["hue", "size", "kind"], id="named_categories"),
        pytest.param("0,1,target\n" + CANONICAL_BODY, ["0", "1", "target"], id="positions_and_target"),
        pytest.param("0,1,2\n" + "1.5,2,1\n3.5,4,0\n" * 3, ["0", "1", "2"], id="positions"),
        pytest.param(",0,1,y\n" + "7,1.5,2,a\n" * 5, ["c1", "0", "1", "y"], id="unnamed_index"),
        pytest.param("2019,2020,kind\n" + CANONICAL_BODY, ["2019", "2020", "kind"], id="years"),
        pytest.param("100,200,rare\n" + CANONICAL_BODY, ["c1", "c2", "c3"], id="outlier_first_row"),
        pytest.param("A,C,label\nA,C,p\nT,G,q\n", ["A", "C", "label"], id="names_recur_as_values"),
        pytest.param("# x y z\n1 2 a\n3 4 b\n", ["x", "y", "z"], id="numpy_comment"),
        pytest.param("x,x,,x_2\n1,2,3,a\n", ["x", "x_3", "c3", "x_2"], id="duplicates"),
        pytest.param('"u" "v"\n"1" 2.5 "a"\n"2" 3.5 "b"\n"3" 1.5 "a"\n', ["c1", "u", "v"], id="r_row_names"),
        pytest.param(TWO_ROW_HEADER_CSV, ["In min", "In max", "Out min", "Out max", "kind"], id="two_row_groups"),
        pytest.param("Size,,Kind\nw,h,\n" + CANONICAL_BODY, ["w", "h", "Kind"], id="two_row_unique_names"),
        pytest.param(
            "A,A,B,B,kind\n2020,2021,2020,2021,\n" + "1.5,2,3,4,a\n" * 4,
            ["A 2020", "A 2021", "B 2020", "B 2021", "kind"],
            id="two_row_years",
        ),
    ],
)
def test_header_detection_returns_column_names(content, names):
    assert list(read_values(content)) == names


def test_header_option_overrides_detection():
    assert list(read_values(CANONICAL_BODY, header=True)) == ["1.5", "2", "a"]
    assert read_values("u,v\nw,x\n", header=False)["c1"] == ["u", "w"]


def test_two_row_header_in_appended_file_matches_model():
    schema = read_schema(TWO_ROW_HEADER_CSV)
    assert read_appended_values(TWO_ROW_HEADER_CSV, schema) == read_values(TWO_ROW_HEADER_CSV)


def test_footer_gets_note_with_line_number():
    messages = [note.message for note in upload_content(SAVED_FILES["footers"]).notes]
    assert messages == ["Skipped line 8, which is a footer.", "Skipped line 6, which is a footer."]


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(NORTH + SOUTH + "TOTAL,62,608\n", id="total"),
        pytest.param(NORTH + SOUTH + "Total,62,152\n", id="sum_and_mean"),
        pytest.param(NORTH + SOUTH + "Average,15.5,152\n", id="average"),
        pytest.param(NORTH + SOUTH + "Mean,,152\n", id="single_mean"),
        pytest.param(NORTH + SOUTH + "合计,62,608\n", id="chinese"),
        pytest.param(NORTH + "Subtotal,21,204\n" + SOUTH + "Subtotal,41,404\nGrand total,62,608\n", id="subtotals"),
        pytest.param(NORTH + "Total north,21,204\n" + SOUTH + "south Total,41,404\n", id="named_subtotals"),
        pytest.param("Total north,21,204\n" + NORTH + "Total south,41,404\n" + SOUTH, id="subtotals_above"),
        pytest.param(NORTH + "Subtotal,,204\n" + SOUTH + "Subtotal,,404\n", id="incomplete_subtotals"),
    ],
)
def test_summary_rows_are_skipped_in_upload_and_append(body):
    expected = read_values(SALES_HEADER + NORTH + SOUTH)
    assert read_values(SALES_HEADER + body) == expected
    assert read_appended_values(SALES_HEADER + body, read_schema(SALES_HEADER + NORTH + SOUTH)) == expected


def test_subtotal_in_date_column_is_skipped():
    content = "day,n,label\n2024-01-01,1,a\n2024-01-02,2,b\nTotal,3,\n2024-02-01,5,a\n2024-02-02,7,b\n"
    assert read_values(content)["n"] == [1, 2, 5, 7]


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(NORTH + SOUTH + "rare,0,0\n", id="rare_last_class"),
        pytest.param(NORTH + SOUTH + "rare,NA,NA\n", id="missing_features"),
        pytest.param(NORTH + SOUTH + "average,12,150\n", id="average_class"),
        pytest.param(NORTH + SOUTH + "Total,30,300\n", id="total_class"),
        pytest.param(NORTH + "Total,21,204\n" + SOUTH + "Total,5,17\n", id="one_coincidental_sum"),
        pytest.param("north,1,2\nTotal,1,2\nsouth,3,5\n", id="equals_neighbor"),
    ],
)
def test_class_named_like_summary_is_kept(body):
    assert read_values(SALES_HEADER + body)["label"] == [line.split(",")[0] for line in body.splitlines()]


def test_total_beside_average_class_is_skipped():
    body = "average,1,2\ngood,4,9\naverage,2,2\ngood,5,7\nTotal,12,20\n"
    assert read_values(SALES_HEADER + body)["label"] == ["average", "good"] * 2
