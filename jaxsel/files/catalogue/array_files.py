"""Readers of HDF5 and NumPy files, whose tables are arrays of records, matrices, or one array for each column."""

import collections
import math
import posixpath
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsel.files.catalogue.cells import RawTable, format_excerpt
from jaxsel.files.catalogue.header import list_positional_names
from jaxsel.files.catalogue.layout import Layout
from jaxsel.files.catalogue.memory import convert_table
from jaxsel.files.catalogue.size_limits import check_byte_count, check_row_count
from jaxsel.files.catalogue.table_choice import select_table

UNIT_ATTRIBUTES = ("unit", "units")


class ArrayInfo(NamedTuple):
    """What is known of an array before it is read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    unit: str = ""


def read_hdf5(path: Path, layout: Layout) -> RawTable:
    import h5py
    from astropy.table import Table

    infos = {}

    def record_dataset(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and not name.endswith("__table_column_meta__"):
            units = [unit for key in item.attrs if key.lower() in UNIT_ATTRIBUTES for unit in np.ravel(item.attrs[key])]
            unit = units[0] if units else ""
            text = unit.decode("utf-8", "replace") if isinstance(unit, bytes) else str(unit)
            infos[name] = ArrayInfo(item.shape or (), item.dtype, text)

    with h5py.File(path) as file:
        file.visititems(record_dataset)
        # astropy restores the units and masks that it stored with an array of records.
        return _read_arrays(
            infos,
            layout,
            lambda name: Table.read(file, format="hdf5", path=name) if infos[name].dtype.names else file[name][()],
        )


def read_numpy(path: Path, layout: Layout) -> RawTable:
    """Read a .npy or .npz file. Arrays of Python objects are not read, since unpickling them can run code."""
    content = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        return _read_arrays({"array": ArrayInfo(content.shape, content.dtype)}, layout, lambda _: np.array(content))
    with content:
        infos = {}
        for name in content.files:
            with content.zip.open(f"{name}.npy") as member:
                is_version_1 = np.lib.format.read_magic(member) == (1, 0)
                read_header = (
                    np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = read_header(member)
            infos[name] = ArrayInfo(shape, dtype)
        pickled_names = [name for name, info in infos.items() if info.dtype.hasobject]
        table = _read_arrays({name: infos[name] for name in infos if name not in pickled_names}, layout, content.get)
    if pickled_names:
        table.notes.append(f"Arrays of pickled objects are not read: {format_excerpt(', '.join(pickled_names))}.")
    return table


def _list_tables(infos: Mapping[str, ArrayInfo]) -> dict[str, list[str]]:
    """Return the arrays of each table, by its ID. Arrays of one group and one length are the columns of a table."""
    tables = {name: [name] for name, info in infos.items() if info.shape and info.dtype.names}
    by_group_and_length = collections.defaultdict(list)
    for name, info in infos.items():
        if info.shape and not info.dtype.names:
            by_group_and_length[posixpath.dirname(name) or "/", info.shape[0]].append(name)
    column_sets = {key: names for key, names in by_group_and_length.items() if len(names) > 1}
    set_counts = collections.Counter(group for group, _ in column_sets)
    for (group, length), names in by_group_and_length.items():
        if len(names) > 1:
            tables[group if set_counts[group] == 1 else f"{group}:{length}"] = names
        elif len(infos[names[0]].shape) == 2 and not set_counts[group]:
            tables[names[0]] = names
    return tables


def _read_arrays(infos: Mapping[str, ArrayInfo], layout: Layout, load: Callable[[str], np.ndarray]) -> RawTable:
    tables = _list_tables(infos)
    descriptions = {
        table_id: f"{infos[names[0]].shape[0]:,} rows: {', '.join(infos[names[0]].dtype.names or names)}"
        for table_id, names in tables.items()
    }
    is_listed = layout.table is None or layout.table in tables
    names = tables[select_table(descriptions, layout.table if is_listed else str(layout.table).strip("/"))]
    check_row_count(infos[names[0]].shape[0])
    check_byte_count(sum(math.prod(infos[name].shape) * infos[name].dtype.itemsize for name in names), is_text=False)
    if len(names) > 1:
        units = {index: infos[name].unit for index, name in enumerate(names)}
        return RawTable(list(map(posixpath.basename, names)), list(map(load, names)), units=units)
    info, array = infos[names[0]], load(names[0])
    if info.dtype.names:
        return convert_table(array)
    units = dict.fromkeys(range(info.shape[1]), info.unit)
    return RawTable(list_positional_names(info.shape[1]), list(array.T), units=units)
