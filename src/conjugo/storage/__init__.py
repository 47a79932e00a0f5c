"""A fit in one NetCDF file. docs/saving.md defines the format, which every later release must read."""

from conjugo.files import check_writable
from conjugo.storage.fits import Saved, fingerprint, read_fit, write_fit
