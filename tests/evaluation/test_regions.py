"""The user's regions."""

import pytest

from ldct_bench import UsageError
from ldct_bench.evaluation.regions import users_regions


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,70,0,20,20", "leaves the"),
        ("a,1.5,0,20,20", "row is '1.5'"),
        ("whole,0,0,20,20", "another name"),
        ("a,0,0,20,20\na,1,1,20,20", "line 3: slice 0 has two regions"),
        ("a,0,0,20,20,S14", "names no test slice"),
    ],
)
def test_a_bad_region_is_named(simulated_run, tmp_path, rows, message):
    (tmp_path / "r.csv").write_text(f"name,row,column,height,width,subject\n{rows}\n")
    with pytest.raises(UsageError, match=message):
        users_regions(tmp_path / "r.csv", simulated_run.data, {})
