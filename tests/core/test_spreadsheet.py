"""Users' CSV and TOML files, and files of other kinds in their place."""

import gzip

import pytest

from ldct_bench import UsageError
from ldct_bench.core.spreadsheet import read_rows, read_toml, whole_number

HEADER = "name,row,column,note\n"


def names_in(tmp_path, content):
    (path := tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [row["name"] for row in read_rows(path, {name: [name] for name in ("name", "row")}, ("name", "row"))]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("rows_below", [0, 2, 20_000])
@pytest.mark.parametrize("broken", ['"b,1,2,', 'b,1,2,"see', 'b,1,2, "see'])
@pytest.mark.parametrize("below", ["c,1,2,none", '"c",1,2,"none"'])
def test_an_unclosed_quote_is_named_by_its_line_at_any_size(tmp_path, delimiter, rows_below, broken, below):
    text = "\n".join([f"{HEADER}a,1,2,", broken, *[below] * rows_below])
    with pytest.raises(UsageError, match=r"line 3: a quote .* is not closed"):
        names_in(tmp_path, text.replace(",", delimiter))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (HEADER + 'a,1,2,same\nb,1,2,"\nc,1,2,"\n', 3),  # ditto marks
        (HEADER + '"a,1,2,\nb",1,2,\n', 2),
        ('name,row,"note\na,1,\nb,1,\n', 1),
        ('"name,row,note\na,1,\n', 1),
    ],
)
def test_stray_quotes_swallow_no_row(tmp_path, text, line):
    with pytest.raises(UsageError, match=f"line {line}: a quote"):
        names_in(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + 'a,1,2,"two lines, with ""quotes""\r\nand, a comma"\r\nb,1,2,',
        'note,"na\nme",row\n"two\nlines",a,1\n,b,1\n',
        f'"A title whose quote stays open\n{HEADER}a,1,2,a 5" lesion\n"b" ,1,2,\n',
    ],
)
def test_quotes_that_lose_nothing_are_read(tmp_path, text):
    assert names_in(tmp_path, text) == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (gzip.compress(b"labels"), "not a text file .*: give a CSV file with the columns name, row$"),
        (bytes(352), "not a text file"),
        (b"%PDF-1.4\n%\xe2\xe3\n", "not a text file"),
        (f"{HEADER}é,1,2,".encode("utf-16"), "save it again as UTF-8"),
        (f"{HEADER}é,1,2,".encode("cp1252"), "save it again as UTF-8"),
        (f'<html>\n<img src="{"A" * 200_000}">', "no line with the headings name, row: give a CSV file"),
        (f"{HEADER}a,1,2,{'A' * 200_000}", "line 2: a cell is too long"),
    ],
    ids=["gzip", "nifti", "pdf", "utf-16", "cp1252", "html", "long cell"],
)
def test_another_kind_of_file_gets_advice_that_holds(tmp_path, content, advice):
    with pytest.raises(UsageError, match=advice):
        names_in(tmp_path, content)


@pytest.mark.parametrize(
    "text",
    [
        f"a = {'[' * 2000}{']' * 2000}",
        f"a = {'{a = ' * 2000}1{'}' * 2000}",
        f"{'a.' * 2000}a = 1",
        f'"{"a." * 2000}a" = 1',
        f"[{'a.' * 2000}a]",
        f"[[{'a.' * 2000}a]]",
        f"a = {'9' * 5000}",
        f"a = [0x{'f' * 5000}]",
    ],
    ids=["arrays", "inline tables", "dotted key", "quoted key", "table", "array of tables", "digits", "hexadecimal"],
)
def test_toml_beyond_any_setting_is_refused(tmp_path, text):
    (tmp_path / "deep.toml").write_text(text)
    with pytest.raises(UsageError, match=r"deep\.toml has a value nested over 32 deep, or an integer of over 64 bits"):
        read_toml(tmp_path / "deep.toml")


def test_a_binary_file_is_no_toml_and_a_windows_path_gets_its_hint(tmp_path):
    (path := tmp_path / "run.toml").write_bytes(gzip.compress(b"labels"))
    with pytest.raises(UsageError, match=r"give a TOML file$"):
        read_toml(path)
    for folder in ("data", "Users"):
        path.write_text(f'data = "C:\\{folder}\\scans"')
        with pytest.raises(UsageError, match="write paths with /"):
            read_toml(path)


def test_whole_numbers_are_read_as_spreadsheets_and_numpy_write_them():
    assert set(map(whole_number, ["12", "+12", "12.0", "12,00", "1.20E+01", "1.200000000000000000e+01"])) == {12}
    assert set(map(whole_number, ["", "-1", "12.5", "12.000", "1.25e+01", "nan", "9" * 5000])) == {None}
