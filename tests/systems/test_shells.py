"""What is printed can be read in any code page, and what is advised can be pasted into the user's shell."""

import ast
import io
import sys
from pathlib import Path

import pytest

from ldct_bench.cli.code_pages import make_readable
from ldct_bench.cli.main import main
from ldct_bench.core import system

ROOT = Path(__file__).parents[2]
CODE_PAGES = ["cp1252", "cp437", "cp932", "cp1251", "ascii"]


def printed(text, encoding):
    make_readable(stream := io.TextIOWrapper(io.BytesIO(), encoding))
    make_readable(stream)  # as when a program calls `main` twice
    print(text, end="", file=stream, flush=True)
    return stream.buffer.getvalue()


@pytest.mark.parametrize("encoding", CODE_PAGES)
def test_our_signs_are_ascii_whoever_reads_them(encoding):
    assert printed("[−160, 240] HU ±15%, 64×64, d′ ≥ 2 mm²", encoding) == b"[-160, 240] HU +/-15%, 64x64, d' >= 2 mm^2"


def test_a_users_text_is_kept_named_or_escaped_and_never_lost():
    assert printed("Müller σ Δ λ 肝 \udcff", "cp1252").decode("cp1252") == r"Müller sigma Delta lambda \u809d \udcff"
    assert printed("肝 σ", "cp932").decode("cp932") == "肝 σ"
    assert printed("−160 肝 \udcff", "utf-8").decode() == r"−160 肝 \udcff"


def test_the_ranking_and_an_error_are_readable_in_a_code_page(simulated_run, run_copy, monkeypatch):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert (main(["report", str(run_copy)]), main(["status", "−σ"])) == (0, 2)
    assert b"[-160, 240] HU" in (ranking := sys.stdout.buffer.getvalue())
    assert (b"?" in ranking, ranking.isascii()) == (False, True)
    assert b"error: -sigma is not a run folder" in sys.stderr.buffer.getvalue()


def test_no_text_is_read_or_written_in_the_systems_code_page():
    def leaves_it_to_the_system(call):
        keywords, name = {keyword.arg for keyword in call.keywords}, ast.unparse(call.func)
        texts = [argument.value for argument in call.args if isinstance(argument, ast.Constant)]
        opens_text = name.split(".")[-1] == "open" and (not call.args or any(mode in texts[:1] for mode in "rwax"))
        opens_text = opens_text and not name.startswith(("archive.", "new."))  # a zip file has only bytes
        is_text = opens_text or name.endswith((".read_text", ".write_text", "TextIOWrapper")) or "text" in keywords
        return is_text and "encoding" not in keywords and ("text" not in keywords or name.startswith("subprocess"))

    files = [file for top in ("ldct_bench", "methods", "datasets", "reports") for file in (ROOT / top).rglob("*.py")]
    calls = [(file.name, node) for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    assert len(files) > 100
    assert [(name, c.lineno) for name, c in calls if isinstance(c, ast.Call) and leaves_it_to_the_system(c)] == []


@pytest.mark.parametrize(
    ("word", "on_windows", "elsewhere"),
    [
        (r"C:\runs\肝", r"C:\runs\肝", r"'C:\runs\肝'"),
        ("--methods=a,b", "--methods=a,b", "--methods=a,b"),
        ("O'Neil & co", '"O\'Neil & co"', "'O'\"'\"'Neil & co'"),
        ("$(it's)", "'$(it''s)'", "'$(it'\"'\"'s)'"),
        ("%PATH%", "'%PATH%'", "%PATH%"),
        ("@a", '"@a"', "@a"),
    ],
)
def test_an_argument_stays_text_in_each_shell(monkeypatch, word, on_windows, elsewhere):
    for is_windows, expected in ((True, on_windows), (False, elsewhere)):
        monkeypatch.setattr(system, "IS_WINDOWS", is_windows)
        assert system.command_line("ldct-bench", word) == f"ldct-bench {expected}"


def test_powershell_is_told_to_call_a_quoted_program(monkeypatch):
    monkeypatch.setattr(system, "IS_WINDOWS", True)
    assert system.command_line(r"C:\My Python\python.exe", "-m") == r'& "C:\My Python\python.exe" -m'


def test_wildcards_and_the_home_folder_are_expanded_on_windows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, "home")
    for name in ("b[1].csv", "a.csv", "a.txt"):
        Path(name).touch()
    words = ["*.csv", "b[1].*", "*.nii", "~/x", "a~"]
    assert system.expanded(words) == ["a.csv", "b[1].csv", "b[1].csv", "*.nii", "home/x", "a~"]
    monkeypatch.setattr(system, "IS_WINDOWS", True)
    monkeypatch.setattr(sys, "argv", ["ldct-bench", "status", "*.txt"])
    assert (main(), "a.txt is not a run folder" in capsys.readouterr().err) == (2, True)
