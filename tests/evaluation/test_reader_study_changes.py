"""Making a readers' page again: what it keeps, what it adds to keep readers blind, and what the command says."""

import json
import shutil
from collections import Counter
from pathlib import Path

from ldct_bench import Results, write_reader_page
from ldct_bench.store.reader_key import ReaderKey


def key_of(run):
    return Results(run).folder.read(ReaderKey)


def made(run, *arguments, **settings):
    """The images of a new rating page, by code."""
    write_reader_page(run, *arguments, quiet=True, **settings)
    key = key_of(run)
    return {code: key.images[code] for code in key.latest["ratings"].codes}


def test_flags_change_only_what_they_name_and_the_command_says_what(run_copy, tmp_path, cli):
    (config := tmp_path / "study.toml").write_text(
        '[readers]\nmethods = ["redcnn"]\nslices = ["S02:0", "S05:0"]\ndose = 0.5\nrepeats = 0.3\n'
        'title = "Liver study"\ninstructions = "Look at the liver."\n'
    )
    outcome, page = cli("readers", run_copy, "--config", config), run_copy / "readers/index.html"
    assert outcome.err.splitlines() == [
        "“Liver study” has 8 images to rate: Reference (2), Input (2), RED-CNN (2), second showings (2).",
        "  From: 2 slices of 2 subjects at 50% dose",
        "  Criteria: Noise suppression, Artefact suppression, Detail, Overall quality",
        "  Instructions: Look at the liver.",
    ]
    first = key_of(run_copy).latest["ratings"]
    assert "It has the same images." in cli("readers", run_copy, "--methods", "redcnn").err
    assert key_of(run_copy).latest["ratings"] == first

    outcome = cli("readers", run_copy, "--methods", "redcnn,gaussian")
    assert ("Added 4 images: Gaussian (2), second showings (2)." in outcome.err, "Removed" in outcome.err) == (
        True,
        False,
    )
    assert all(words in page.read_text(encoding="utf-8") for words in ("Liver study", "Look at the liver."))
    outcome = cli("readers", run_copy, "--methods", "redcnn", "--repeats", 0)
    assert "Removed 6 images: Gaussian (2), second showings (4). Their ratings are kept." in outcome.err
    assert "Look at the liver." not in write_reader_page(run_copy, instructions="").read_text(encoding="utf-8")


def test_each_design_keeps_its_own_file_and_the_first_has_the_index(run_copy):
    choices = write_reader_page(run_copy, cases=1, compare="redcnn,input", instructions="Choose.")
    before = choices.read_bytes()
    for _ in range(2):
        ratings = write_reader_page(run_copy, cases=1)
        assert (choices.name, ratings.name, choices.read_bytes()) == ("index.html", "ratings.html", before)
    before = ratings.read_bytes()
    assert write_reader_page(run_copy, compare="gaussian,input") == choices
    assert (ratings.read_bytes(), b"Choose." in before, b"Choose." in choices.read_bytes()) == (before, False, True)


def test_no_method_is_over_half_of_what_is_new_and_no_image_comes_three_times(run_copy, capsys):
    first = made(run_copy, "redcnn", 4)
    second = made(run_copy, "redcnn,gaussian")
    added = [image for code, image in second.items() if code not in first]
    assert Counter((image.case, image.method == "gaussian") for image in added) == {
        (image.case, is_gaussian): 1 for image in first.values() for is_gaussian in (True, False)
    }
    assert all(first[image.repeat_of].methods == image.methods for image in added if image.repeat_of)
    assert made(run_copy) == second  # for a reader who missed the second page
    everything_twice = made(run_copy, repeats=1)
    assert sorted(image.repeat_of for image in everything_twice.values() if image.repeat_of) == sorted(
        code for code, image in second.items() if not image.repeat_of
    )
    made(run_copy, "redcnn")
    write_reader_page(run_copy)
    assert "weakens the blinding" in capsys.readouterr().err


def test_a_key_that_recorded_no_settings_keeps_its_images_repeats_and_file(run_copy, capsys):
    before = made(run_copy, "redcnn", 6, repeats=0.2, dose=0.5)
    key = json.loads((run_copy / "readers.json").read_bytes())
    key["latest"]["ratings"] = {name: key["latest"]["ratings"][name] for name in ("codes", "criteria")}
    (run_copy / "readers.json").write_text(json.dumps(key))
    assert write_reader_page(run_copy, compare="redcnn,input", cases=1).name == "choices.html"
    assert write_reader_page(run_copy, "redcnn").name == "index.html"
    assert key_of(run_copy).latest["ratings"].codes == list(before)
    assert "instructions were not recorded" in capsys.readouterr().err


def test_a_page_stays_with_its_data_set_until_another_is_named(tmp_path, capsys):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-4-evaluation.zip", tmp_path)
    of_b = made(tmp_path, dataset="b")
    write_reader_page(tmp_path, instructions="Look.")
    assert "at 50% dose, of the data set b" in capsys.readouterr().err
    assert made(tmp_path) == of_b
    of_a = made(tmp_path, dataset="a")
    assert (len(of_a), set(of_a) & set(of_b), made(tmp_path, dataset="b")) == (len(of_b), set(), of_b)
