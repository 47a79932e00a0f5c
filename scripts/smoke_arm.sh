#!/usr/bin/env bash
# Run the smoke test on Debian's Python for 64-bit Arm under qemu-user, from a Debian of any architecture.
#
#     scripts/smoke_arm.sh                            the checks of native code
#     scripts/smoke_arm.sh scripts/smoke.py command   any other arguments for Python
#
# It needs Debian's qemu-user-static, and uv. It changes nothing outside build/arm, or $WORK.
set -euo pipefail
cd "$(dirname "$0")/.."
hash qemu-aarch64-static uv
work=$(realpath -m "${WORK:-build/arm}")
root="$work/root"

if [ ! -e "$root/usr/bin/python3" ]; then
    mkdir -p "$work/apt/lists/partial" "$work/apt/archives/partial" "$root"
    touch "$work/apt/status"
    apt=(apt-get -qq -o "Dir::State=$work/apt" -o "Dir::State::status=$work/apt/status" -o "Dir::Cache=$work/apt"
        -o APT::Architecture=arm64 -o APT::Architectures=arm64)
    "${apt[@]}" update || echo "Some of apt's sources did not answer." >&2
    "${apt[@]}" install --yes --download-only --no-install-recommends python3 libstdc++6
    for package in "$work"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    [ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
fi
python=$(readlink "$root/usr/bin/python3")
packages="$work/packages"
uv pip install --quiet --target "$packages" --python-version "${python#python}" \
    --python-platform aarch64-manylinux_2_28 --constraint constraints.txt --reinstall-package conjugo .
# Bytecode is the same on every processor, and far quicker to make outside the emulator.
python3 -m compileall -q -x /tests/ "$root/usr/lib/$python" "$packages"/{conjugo,llvmlite,numba,numpy}

# This is also sys.executable, so that conjugo's child processes are emulated too.
cat >"$work/python" <<END
#!/bin/sh
export PYTHONHOME="$root/usr" PYTHONPATH="$packages"
exec qemu-aarch64-static -L "$root" -cpu neoverse-n1 -0 "\$0" "$root/usr/bin/$python" "\$@"
END
chmod +x "$work/python"
[ $# -gt 0 ] || set -- scripts/smoke.py exact maths grid nuts
CONJUGO_CACHE_DIR="$work/cache" "$work/python" "$@"
