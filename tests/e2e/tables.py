"""Tables that the browser tests upload."""

# From (0, 0), two of the nearest three rows are red, and three of the nearest five are blue.
RED_BLUE_CSV = "x,y,label\n1,0,red\n0,1.5,red\n-2,0,blue\n0,-2.5,blue\n3,0,blue\n4,4,red\n-4,4,blue\n4,-4,red\n"
AUTOMATIC_OPTIONS = {"k": "auto", "metric": "auto", "scale": "auto", "weights": "auto"}


def make_csv(**columns):
    lines = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def make_mislabeled_csv():
    """Return 40 rows whose label is "low" below row 20, except that rows 6 and 13 are wrongly "high"."""
    row_ids = range(40)
    labels = ["low" if row_id < 20 and row_id not in (6, 13) else "high" for row_id in row_ids]
    return make_csv(x=[row_id / 2 for row_id in row_ids], y=[row_id % 2 for row_id in row_ids], label=labels)


def make_file_payload(name, text):
    """Return an in-memory file in the form that Playwright's file choosers take."""
    return {"name": name, "mimeType": "text/csv", "buffer": text.encode()}
