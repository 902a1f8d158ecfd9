"""Label maps in NIfTI, NRRD and MetaImage, with the names that TotalSegmentator and 3D Slicer put in their headers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

import nibabel
import numpy as np

from ldct_bench.core.errors import UsageError
from ldct_bench.core.masks import Pixels
from ldct_bench.data.io import arrays, volumes
from ldct_bench.data.io.images import reading
from ldct_bench.data.io.slices import check_declared_size

MOST_LABELS_ON_A_SLICE = 255

LabelNames: TypeAlias = dict[tuple[int, int], str]
"""By layer and value."""


@dataclass(frozen=True)
class LabelMap:
    """A file of masks.

    Attributes:
        layers: (layer, i, j, k), with the axes as they are stored. Masks that overlap lie in different layers.
        affine: From i, j and k to mm towards left, posterior and superior.
        prefix: A label that has no name is called by this and its value.
    """

    path: Path
    layers: np.ndarray
    affine: np.ndarray
    names: LabelNames
    prefix: str

    def masks_in(self, planes: np.ndarray) -> Iterator[tuple[str, Pixels]]:
        """Yield the name and the pixels of each label in a (layer, rows, columns) cut through `layers`."""
        for layer, plane in enumerate(planes):
            rows, columns = (index.astype(np.int16) for index in np.nonzero(plane))
            labels = plane[rows, columns]
            values = np.unique(labels)
            if len(values) > MOST_LABELS_ON_A_SLICE or (values != np.round(values)).any():
                raise _no_label_map(self.path)
            for value in map(int, values):
                has_value = labels == value
                yield self.names.get((layer, value), f"{self.prefix}-{value}"), (rows[has_value], columns[has_value])


def _no_label_map(path: Path) -> UsageError:
    return UsageError(
        f"{path} is no label map, which has zero outside its masks and a whole number within each: threshold it if it "
        "holds probabilities, and move it away if it is a scan"
    )


def is_label_file(path: Path) -> bool:
    kind = arrays.array_format(path) if path.is_file() and not path.name.startswith(".") else None
    return kind in arrays.VOLUMES


def label_stem(path: Path) -> str:
    """Return a file's name without its suffixes, of which 3D Slicer's `.seg` is one."""
    return re.sub(r"(?i)\.seg$", "", arrays.stem(path))


def _label_table(header: Any) -> LabelNames:
    """Read the XML that TotalSegmentator puts into an extension of the NIfTI header."""
    tables = [extension.content for extension in header.extensions if b"<LabelTable" in extension.content]
    labels = ElementTree.fromstring(tables[-1].strip(b"\0 \n")).iter("Label") if tables else ()
    return {(0, int(label.attrib["Key"])): label.text for label in labels if label.text}


def _segments(reader: Any) -> LabelNames:
    """Read 3D Slicer's segments. Where it states no layer or value, each segment is the ones of a layer of its own."""
    fields, names = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}, {}
    for key, name in fields.items():
        if segment := re.fullmatch(r"(Segment(\d+)_)Name", key):
            layer = int(fields.get(f"{segment[1]}Layer") or segment[2])
            value = int(fields.get(f"{segment[1]}LabelValue") or 1)
            names[layer, value] = name.encode(errors="surrogateescape").decode(errors="replace")
    return names


def read_label_map(path: Path, *, is_named_by_file: bool) -> LabelMap | None:
    """Read a file whole. One that marks nothing gives None.

    Args:
        is_named_by_file: It is one of a subject's folder, where `liver.nii.gz` holds the mask `liver`.
    """
    is_nifti = arrays.array_format(path) == "nifti"
    with reading(path):
        geometry = volumes.header_geometry(path, "nifti" if is_nifti else "itk")
        check_declared_size(path, geometry.shape[2], geometry.shape[:2])
        if is_nifti:
            image: Any = nibabel.load(path, mmap=False)
            layers, names = np.asanyarray(image.dataobj).reshape(1, *geometry.shape), _label_table(image.header)
        else:
            import SimpleITK

            from ldct_bench.data.io import itk_files

            reader = itk_files.reader(path)
            layers = SimpleITK.GetArrayFromImage(reader.Execute()).reshape(*geometry.shape[::-1], -1).T
            names = _segments(reader)
    if layers.dtype.kind not in "biuf" or not 0 <= layers.min() <= (largest := layers.max()) < np.inf:
        raise _no_label_map(path)
    if not largest:
        return None
    if len(layers) > 1 and not names:
        raise UsageError(f"{path} has several values a voxel, and names no segments: save one file for each mask")
    if not geometry.stated or not abs(np.linalg.det(geometry.affine)) > 0:
        raise UsageError(f"{path} does not say where it lies in the patient: save it with the header of its scan")
    stem = label_stem(path)
    # One organ that is cut from a file of many may keep that file's table, in which 1 is another organ.
    if is_named_by_file and (not names or (is_nifti and largest == 1)):
        is_black_and_white = largest == 255 and np.count_nonzero(layers) == np.count_nonzero(layers == 255)
        names = {(0, 255 if is_black_and_white else 1): stem}
    return LabelMap(path, layers, geometry.lps_affine, names, stem if is_named_by_file else "label")
