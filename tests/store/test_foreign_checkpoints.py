"""Checkpoints are read as torch reads them, whatever lies beside the tensors, and nothing in them is called."""

import argparse
import collections
import dataclasses
import enum
import functools
import os
import pickle
import random
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import torch

from ldct_bench import UsageError
from ldct_bench.store.checkpoints import read_state_dicts

FORMATS = pytest.mark.parametrize(
    ("is_zip", "protocol"), [(is_zip, protocol) for is_zip in (True, False) for protocol in (2, 4, 5)]
)


@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float = 1.0


class History(list):
    class Kind(enum.Enum):
        LOSS = 1

    class Row:
        pass


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class OnATpu:
    def __reduce__(self):
        return torch._utils._rebuild_device_tensor_from_numpy, (np.eye(2, 3, 1).T, torch.float64, "cpu", False)


def tensors():
    values = torch.arange(24.0).reshape(2, 3, 4)
    with_attribute = torch.nn.Parameter(values + 1)
    with_attribute.note = "frozen"
    plain_with_attribute = values + 2
    plain_with_attribute.note = "mean"
    kinds = (torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.uint8, torch.bool)
    return {str(kind): values.to(kind) for kind in kinds} | {
        "whole": values,
        "view": values[1, :, 1::2].T,
        "expanded": torch.ones(1).expand(3, 2),
        "empty": torch.empty(0, 3),
        "scalar": torch.tensor(3),
        "conjugate": torch.tensor([1 + 2j]).conj(),
        "parameter": torch.nn.Parameter(values * 2),
        "parameter with an attribute": with_attribute,
        "tensor with an attribute": plain_with_attribute,
    }


@FORMATS
def test_the_tensors_are_torchs_and_no_other_object_is_made(tmp_path, is_zip, protocol):
    extras = [
        *(functools.partial(max, 1), Slotted(), History([1]), History.Kind.LOSS, History.Row(), Trap(tmp_path / "ran")),
        *(np.random.default_rng(0), np.random.RandomState(0), random.Random(0), torch.Generator(), {1}, range(3)),
        *(np.array([{}, None]), np.float32(1), collections.defaultdict(list, a=[1]), collections.deque([1]), b"\xff"),
        *(tmp_path, argparse.Namespace(kind=torch.nn.ReLU), torch.nn.L1Loss(), torch.device("cpu"), torch.float16),
    ]
    content = {"extras": extras, "model": collections.OrderedDict(tensors())}
    torch.save(content, tmp_path / "c", pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    torch.testing.assert_close(read_state_dicts(tmp_path / "c")["model."], tensors(), rtol=0, atol=0)
    assert not (tmp_path / "ran").exists()


def test_newer_types_a_tpus_tensors_an_objects_attributes_and_no_checksums(tmp_path):
    state = {"small": torch.tensor([0.5, 2]).to(torch.float8_e4m3fn), "tpu": OnATpu()}
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(argparse.Namespace(model=state), tmp_path / "c")
    finally:
        torch.serialization.set_crc32_options(True)
    read = read_state_dicts(tmp_path / "c")["model."]
    assert (read["small"].float().tolist(), read["tpu"].tolist()) == ([0.5, 2], [[0, 0], [1, 0], [0, 1]])


def test_a_file_from_a_big_endian_machine(tmp_path):
    torch.save({"w": torch.tensor([1.0, 2.0])}, tmp_path / "c")
    changed = {"byteorder": b"big", "0": np.array([1, 2], ">f4").tobytes()}
    with zipfile.ZipFile(tmp_path / "c") as little, zipfile.ZipFile(tmp_path / "big", "w") as big:
        for name in little.namelist():
            big.writestr(name, changed.get(name.rpartition("/")[2]) or little.read(name))
    assert read_state_dicts(tmp_path / "big")[""]["w"].tolist() == [1, 2]


@FORMATS
def test_a_cut_file_is_refused_wherever_it_ends(tmp_path, is_zip, protocol):
    torch.save({"w": torch.ones(2, 2)}, tmp_path / "c", pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    whole = (tmp_path / "c").read_bytes()
    for size in range(0, len(whole), 7):
        (tmp_path / "c").write_bytes(whole[:size])
        with pytest.raises(UsageError, match=r"truncated|no PyTorch"):
            read_state_dicts(tmp_path / "c")


def test_a_changed_byte_never_gives_other_weights(tmp_path):
    torch.save({"w": torch.ones(2, 2)}, tmp_path / "c", pickle_protocol=pickle.HIGHEST_PROTOCOL)
    whole = (tmp_path / "c").read_bytes()
    for place in range(0, len(whole), 3):
        (tmp_path / "c").write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        with suppress(UsageError):
            assert read_state_dicts(tmp_path / "c")[""]["w"].tolist() == [[1, 1], [1, 1]]
