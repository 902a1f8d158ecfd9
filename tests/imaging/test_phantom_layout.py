"""What is found in generated phantoms, and what must not be."""

from dataclasses import replace

import numpy as np
import pytest
from phantom_scans import (
    ACR,
    CATPHAN,
    CENTRE_MM,
    FBP,
    ITERATIVE,
    THICKNESS_MM,
    WATER,
    Block,
    Rod,
    corner_mm,
    noise,
    noise_free,
)
from scans import anatomy
from scipy import ndimage

from ldct_bench.imaging.phantom_layout import find_layout
from ldct_bench.imaging.phantom_outline import soft_tissue
from ldct_bench.imaging.phantom_parts import Circle, Layout, SliceGrid


def grid_of(hu, pixel_mm=1.0, thickness_mm=THICKNESS_MM):
    positions_mm = tuple(number * thickness_mm for number in range(len(hu)))
    return SliceGrid(hu.shape[1:], pixel_mm, (corner_mm(hu.shape[1], pixel_mm),) * 2, positions_mm, thickness_mm)


def scanned(clean_hu, dose_mgy=40, **geometry):
    grid = grid_of(clean_hu, **geometry)
    return find_layout(clean_hu + noise(clean_hu.shape, FBP, dose_mgy, 0, grid.pixel_mm), grid), grid


@pytest.mark.parametrize(("phantom", "material_mm"), [(WATER, 148), (ACR, 160), (CATPHAN, 124)])
def test_every_insert_is_found_and_no_wire_ramp_bar_or_shell(phantom, material_mm):
    layout, grid = scanned(noise_free(phantom))
    assert (layout.outline.y_mm, layout.outline.x_mm) == pytest.approx(CENTRE_MM, abs=0.1)
    (area,) = layout.uniform
    assert material_mm - 16 < area.diameter_mm < material_mm - 4
    assert set(phantom.uniform[1:]) <= set(grid.slices_in(area.span)) <= set(phantom.uniform)
    assert len({insert.name for insert in layout.inserts}) == len(layout.inserts) == len(phantom.inserts)
    for rod in phantom.inserts:
        place, is_faint = Circle(CENTRE_MM[0] + rod.y_mm, CENTRE_MM[1] + rod.x_mm, 0), abs(rod.contrast_hu) < 10
        insert = min(layout.inserts, key=place.distance_mm)
        assert place.distance_mm(insert) < (0.7 if is_faint else 0.05)
        assert insert.diameter_mm == pytest.approx(rod.diameter_mm, abs=1 if is_faint else 0.1)
        assert insert.contrast_hu == pytest.approx(rod.contrast_hu, rel=0.01, abs=1)
        assert set(rod.slices[1:-1] if is_faint else rod.slices) <= set(grid.slices_in(insert.span)) <= set(rod.slices)


def test_a_partly_filled_slice_is_neither_the_inserts_nor_uniform():
    clean_hu = noise_free(replace(WATER, slice_count=8, inserts=(Rod(20, 10, 20, 100, range(4)),)))
    layout, grid = scanned(ndimage.convolve1d(clean_hu, [0.1, 0.8, 0.1], axis=0))
    assert [grid.slices_in(region.span) for region in (*layout.inserts, *layout.uniform)] == [[0, 1, 2], [5, 6, 7]]


def test_a_sphere_a_square_and_a_slanted_rod_are_no_inserts_and_a_neighbour_limits_the_clearance():
    sphere = [Rod(-30, 0, 2 * np.sqrt(25 - (2 * n - 4) ** 2), 120, range(n, n + 1)) for n in range(5)]
    slanted = [Rod(30, n, 12, 300, range(n, n + 1)) for n in range(6)]
    rod, square = Rod(0, -20, 12, 200, range(6)), Block(0, -1, 12, 12, 200, range(6))
    phantom = replace(WATER, slice_count=6, inserts=(rod,), clutter=(*sphere, *slanted, square))
    layout, _ = scanned(noise_free(phantom), thickness_mm=2)
    (insert,) = layout.inserts
    assert (layout.uniform, round(insert.x_mm - CENTRE_MM[1])) == ((), rod.x_mm)
    assert 3 <= insert.clearance_mm < 7


def faint_rod(contrast_hu):
    return noise_free(replace(WATER, slice_count=12, inserts=(Rod(20, 10, 15, contrast_hu, range(12)),)))


def test_a_rod_too_faint_for_one_slice_shows_in_the_mean():
    assert scanned(faint_rod(8)[:1], dose_mgy=10)[0].inserts == ()
    (insert,) = scanned(faint_rod(8), dose_mgy=10)[0].inserts
    assert insert.contrast_hu == pytest.approx(8, abs=1.5)


def test_a_rod_that_only_just_shows_leaves_none_of_its_slices_uniform():
    assert scanned(faint_rod(5), dose_mgy=10)[0].uniform == ()


def test_a_phantom_that_fills_the_view_is_measured_within_it():
    layout, grid = scanned(noise_free(WATER, side_px=128, pixel_mm=0.75), pixel_mm=0.75)
    assert 0 < grid.room_mm(layout.uniform[0]) < 8


def test_anatomy_has_no_uniform_slice_and_no_insert_but_has_soft_tissue():
    clean_hu = np.stack([anatomy(1, (160, 160))] * 3)
    layout, grid = scanned(clean_hu)
    assert layout == Layout()
    is_soft = soft_tissue(clean_hu, grid)
    assert is_soft.mean() > 0.4
    assert -100 < clean_hu[is_soft].min() < clean_hu[is_soft].max() < 110


def test_a_texture_in_a_round_phantom_is_not_uniform():
    clean_hu = noise_free(WATER)
    texture = ndimage.gaussian_filter(np.random.default_rng(1).standard_normal(clean_hu.shape), (0, 3, 3))
    assert scanned(clean_hu + 4 * texture / texture.std())[0].uniform == ()


def test_a_wide_swell_of_the_noise_is_no_insert():
    clean_hu = noise_free(replace(WATER, slice_count=8), 0.5, 256, 0.8)
    layout = find_layout(clean_hu + noise(clean_hu.shape, ITERATIVE, 1, 17, 0.8), grid_of(clean_hu, 0.8))
    assert (len(layout.uniform), layout.inserts) == (1, ())
