"""Users' arrays, frames and files, turned into checked rows."""

from ppmix.data.checked import Data, as_data

__all__ = ["Data", "as_data"]
