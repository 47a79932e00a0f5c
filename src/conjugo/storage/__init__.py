"""A fit in one NetCDF file. docs/file-format.md defines the format, which later releases must read."""

from conjugo.files import check_writable
from conjugo.storage.fits import Saved, fingerprint, read_fit, write_fit
