"""One layout for all series of a phantom, and the regions file."""

from dataclasses import replace

import numpy as np
import pytest
from phantom_scans import CENTRE_MM, FBP, ITERATIVE, WATER, Rod, noise, noise_free, write_series

from ldct_bench import UsageError
from ldct_bench.data.phantom_regions import locate_phantom, read_regions, write_regions
from ldct_bench.data.phantom_series import sort_series
from ldct_bench.imaging.phantom_parts import Layout
from ldct_bench.reports.physics.phantom_picture import layout_figure, layout_panels

ROD = Rod(0, 30, 20, 300, range(3))
PHANTOM = replace(WATER, slice_count=6, inserts=(ROD,))
HEADINGS = "kind,name,x_mm,y_mm,diameter_mm,from_mm,to_mm,contrast_hu\n"


def scans_with(folder, phantom=PHANTOM, side_px=128, pixel_mm=1.5, centre_mm=CENTRE_MM):
    """FBP of the usual phantom, and a noisier iterative scan of this one."""
    usual_hu = noise_free(PHANTOM, FBP.blur_mm, 128, 1.5)
    other_hu = noise_free(phantom, ITERATIVE.blur_mm, side_px, pixel_mm, centre_mm)
    for name, kind, clean_hu, step_mm, dose in (("a", FBP, usual_hu, 1.5, 10), ("b", ITERATIVE, other_hu, pixel_mm, 1)):
        hu = clean_hu + noise(clean_hu.shape, kind, dose, dose)
        write_series(folder / name, hu, step_mm, CTDIvol=float(dose), **kind.tags)
    return sort_series(folder)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return scans_with(tmp_path_factory.mktemp("phantom"), side_px=144, pixel_mm=0.8)


@pytest.fixture(scope="module")
def located(scans):
    return locate_phantom(scans)


def test_the_layout_is_carried_to_another_field_of_view(scans, located):
    (insert,), zoomed = located.layout.inserts, scans.groups[1]
    image_hu = zoomed.scans[0].read(zoomed.grid.slices_in(insert.span)).mean(axis=0)
    assert np.argwhere(image_hu > 150).mean(axis=0) == pytest.approx(zoomed.grid.centre_px(insert), abs=0.15)
    disc = zoomed.grid.disc(insert)
    assert (disc.y_mm, disc.x_mm, located.notes) == (pytest.approx(6.3, abs=0.05), pytest.approx(25.4, abs=0.05), ())


@pytest.mark.parametrize(
    "move",
    [
        {"centre_mm": (7.1, -4.6)},
        {"phantom": replace(PHANTOM, inserts=(replace(ROD, y_mm=1),))},
        {"phantom": replace(PHANTOM, inserts=(replace(ROD, slices=range(1, 4)),))},
    ],
    ids=["shifted", "turned", "along its axis"],
)
def test_a_move_is_refused_or_with_a_regions_file_noted(tmp_path, located, move):
    moved = scans_with(tmp_path / "scans", **move)
    with pytest.raises(UsageError, match="the phantom has moved between a and b"):
        locate_phantom(moved)
    (note,) = locate_phantom(moved, write_regions(tmp_path / "regions.csv", located.layout)).notes
    assert "has moved" in note


def test_what_was_found_is_read_back_and_an_edited_file_is_kept(tmp_path, scans, located):
    path = write_regions(tmp_path / "regions.csv", located.layout)
    stated = locate_phantom(scans, path).layout
    for before, after in zip(
        located.layout.uniform + located.layout.inserts, stated.uniform + stated.inserts, strict=True
    ):
        assert (before.distance_mm(after), after.span) == (pytest.approx(0, abs=1e-3), before.span)
    path.write_text(f"{HEADINGS}insert,$bone_,25,6,20,-2.5,7.5,300\n")
    assert write_regions(path, located.layout).name == "regions-2.csv"
    stated = locate_phantom(scans, path).layout
    assert ([insert.name for insert in stated.inserts], stated.uniform) == (["$bone_"], ())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("disc,,0,0,20,0,20,", "unknown value of kind"),
        ("insert,,0,0,20,0,20,", "needs its contrast_hu"),
        ("insert,,256,256,20,0,20,100", "not in pixels"),
        ("uniform,,0,0,20,100,120,", "reach from -2.5 to 27.5 mm"),
        ("uniform,,0,0,-20,0,20,", "Write a positive number"),
        ("uniform,,0,0,100,0,20,\ninsert,,10,0,20,0,20,100", "line 3: it overlaps"),
        ("insert,a,0,0,9,0,20,100\ninsert,a,30,0,9,0,20,100", "its own name"),
    ],
)
def test_a_wrong_regions_file_is_refused(tmp_path, located, rows, message):
    (path := tmp_path / "regions.csv").write_text(HEADINGS + rows)
    with pytest.raises(UsageError, match=message):
        read_regions(path, located.grid)


def test_the_picture_shows_every_region_once_or_says_that_there_is_none(located):
    figure = layout_figure(layout_panels(located.layout, located.mean_hu, located.grid), located.grid)
    assert [(axes.get_title().split("\n")[0], len(axes.patches)) for axes in figure.axes] == [
        ("Inserts", 1),
        ("Uniform", 1),
    ]
    (axes,) = layout_figure(layout_panels(Layout(), located.mean_hu, located.grid), located.grid).axes
    assert axes.get_title().startswith("No uniform slices, no inserts")
