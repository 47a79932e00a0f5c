#!/usr/bin/env bash
# Run the smoke test on Windows Python under Wine, from x86-64 Linux.
#
#     scripts/smoke_windows.sh                           every check but Dask's
#     scripts/smoke_windows.sh -m pytest tests/codegen   any other arguments for Python
#
# It needs Debian's wine and wine64, micromamba and uv. Its files are kept in build/windows, or in $WORK.
set -euo pipefail
cd "$(dirname "$0")/.."
hash wine micromamba uv
work=$(realpath -m "${WORK:-build/windows}")

if [ ! -e "$work/python/python.exe" ]; then
    micromamba create --quiet --yes --root-prefix "$work/mamba" --prefix "$work/python" \
        --platform win-64 --override-channels --channel conda-forge python=3.11
fi
uv pip install --quiet --target "$work/python/Lib/site-packages" --python-version 3.11 \
    --python-platform x86_64-pc-windows-msvc --constraint constraints.txt --reinstall-package conjugo \
    . mpmath psutil pytest

export WINEPREFIX="$work/wine" WINEDEBUG=-all WINEPATH="Z:$work/python/Library/bin"
# Microsoft's own C runtime, which comes with that Python, in place of Wine's; and no offer of Mono or Gecko.
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml="
[ $# -gt 0 ] || set -- scripts/smoke.py
# Python under Wine cannot use a file as a standard stream, so it gets pipes.
true | wine "$work/python/python.exe" "$@" 2>&1 | cat
