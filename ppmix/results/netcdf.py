"""Groups of arrays as the bytes of a netCDF-4 file, and back. xarray would take longer to import than a fit takes."""

import io
from collections.abc import Sequence
from typing import Any

import h5netcdf
import h5py
import numpy as np

from ppmix.spec import Arrays

type Variables = dict[str, tuple[Sequence[str], np.ndarray]]  # each with the names of its axes


def encode(attributes: dict[str, Any], groups: dict[str, Variables], labels: dict[str, Any]) -> memoryview:
    """An axis in `labels` gets those words as its coordinate, or for None the numbers from 0.

    The file is made in memory, because HDF5 does not survive a full disk.
    """
    content = io.BytesIO()
    with h5netcdf.File(content, "w") as file:
        file.attrs.update(attributes)
        for name, variables in groups.items():
            _fill(file.create_group(name), variables, labels)
    return content.getbuffer()


def _fill(group: Any, variables: Variables, labels: dict[str, Any]) -> None:
    sizes = {axis: size for axes, a in variables.values() for axis, size in zip(axes, a.shape, strict=True)}
    group.dimensions = sizes
    for axis in filter(labels.__contains__, sizes):
        if labels[axis] is None:
            group.create_variable(axis, (axis,), data=np.arange(sizes[axis]))
        else:
            group.create_variable(axis, (axis,), h5py.string_dtype(), data=np.array(labels[axis], object))
    for name, (axes, array) in variables.items():
        if array.dtype == bool:  # netCDF has no such type; this is xarray's way round that
            group.create_variable(name, tuple(axes), data=array.view(np.int8)).attrs["dtype"] = "bool"
        else:
            group.create_variable(name, tuple(axes), data=array)


def attributes(content: bytes) -> dict[str, Any]:
    """Those of the root. netCDF holds a number as an array of one."""
    with h5py.File(io.BytesIO(content)) as file:
        return {name: value[0] if np.shape(value) == (1,) else value for name, value in file.attrs.items()}


def arrays(content: bytes) -> dict[str, Arrays]:
    """Each group's variables, without its coordinates."""
    with h5py.File(io.BytesIO(content)) as file:
        return {
            name: {key: _array(each) for key, each in group.items() if not each.is_scale}
            for name, group in file.items()
        }


def _array(variable: Any) -> np.ndarray:
    return variable[()].astype(bool) if variable.attrs.get("dtype") == "bool" else variable[()]
