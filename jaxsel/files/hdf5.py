"""The result file: plain HDF5, laid out as docs/results.md describes."""

import json
import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from jaxsel.errors import InputError, OutputError
from jaxsel.files.atomic import write_atomically

FORMAT_VERSION = 1
ATTRIBUTE_NAMES = ("kind", "seed", "device")
JSON_DATASET_NAMES = ("config", "summary", "versions")
GROUP_NAMES = ("rows", "arrays")


def write_result(path: str | Path, content: dict[str, Any]) -> None:
    """Write a result atomically. `content` has the keys named above, and "members", a list of such dicts."""
    # Through a Python file, a full disk is an OSError. HDF5's own driver may crash on closing.
    with write_atomically(path) as temporary_path, temporary_path.open("r+b") as stream, h5py.File(stream, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        _write_content(file, content)


def read_result(path: str | Path) -> dict[str, Any]:
    """Return the content that `write_result` wrote. Raise InputError if the file is not a readable result."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Give a result that was saved with --out.")
    try:
        with h5py.File(path, "r") as file:
            if (version := file.attrs["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} has format version {version}, from a newer jaxsel. Upgrade to open it.")
            return _read_content(file)
    except BlockingIOError:
        raise InputError(f"{path} is locked by another process. Close it there, and repeat the command.") from None
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {os.strerror(error.errno or 0)}.") from None
    except (OSError, KeyError, json.JSONDecodeError):
        raise InputError(f"{path} is not a jaxsel result, or is corrupt. Give a file saved with --out.") from None


def is_result_file(path: Path) -> bool:
    """Return whether a file is a result of any format version. Raise OutputError if another process is writing it."""
    try:
        with h5py.File(path, "r") as file:
            return {"format_version", *ATTRIBUTE_NAMES} <= file.attrs.keys()
    except BlockingIOError:
        raise OutputError(f"Cannot write {path}: it is locked by another process. Close it there first.") from None
    except OSError:
        return False


def _write_content(group: h5py.Group, content: dict[str, Any]) -> None:
    group.attrs.update({name: content[name] for name in ATTRIBUTE_NAMES})
    group.update({name: json.dumps(content[name]) for name in JSON_DATASET_NAMES})
    for name in GROUP_NAMES:
        _write_group(group.create_group(name, track_order=True), content[name])
    for index, member in enumerate(content["members"]):
        _write_content(group.create_group(f"members/{index}"), member)


def _read_content(group: h5py.Group) -> dict[str, Any]:
    members = group.get("members", {})
    return (
        {name: np.asarray(group.attrs[name]).item() for name in ATTRIBUTE_NAMES}
        | {name: json.loads(group[name][()]) for name in JSON_DATASET_NAMES}
        | {name: _read_group(group[name]) for name in GROUP_NAMES}
        | {"members": [_read_content(members[str(index)]) for index in range(len(members))]}
    )


def _write_group(group: h5py.Group, tree: dict[str, object]) -> None:
    for name, value in tree.items():
        if isinstance(value, dict):
            _write_group(group.create_group(name, track_order=True), value)
        elif (array := np.asarray(value)).dtype.kind in "UTO":
            group.create_dataset(name, data=array.astype(object), dtype=h5py.string_dtype())
        else:
            group[name] = array


def _read_group(group: h5py.Group) -> dict[str, object]:
    return {
        name: _read_group(item) if isinstance(item, h5py.Group) else _read_dataset(item) for name, item in group.items()
    }


def _read_dataset(dataset: h5py.Dataset) -> np.ndarray:
    return dataset.asstr()[()].astype(str) if h5py.check_string_dtype(dataset.dtype) else dataset[()]
