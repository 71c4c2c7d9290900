#!/usr/bin/env bash
# Builds tune-worker for AArch64 boards with glibc 2.28 or later, and prints its path.
#
#   crates/measure/cross-build.sh [release|dev]
#
# It needs micromamba and aarch64-linux-gnu-gcc. Rust and an old glibc come from conda-forge, and
# are kept with the build under $CROSS_DIR, which is target/cross by default.
set -euo pipefail

cd "$(dirname "$0")/../.."
profile=${1:-release}
folder=$(realpath -m "${CROSS_DIR:-target/cross}")
tools=$folder/tools
sysroot=$tools/aarch64-conda-linux-gnu/sysroot
triple=aarch64-unknown-linux-gnu
glibc=2.28

if [ ! -d "$sysroot" ]; then
  micromamba create --quiet --yes --prefix "$tools" --channel conda-forge --no-deps \
    {rust,rust-std-$triple,"rust-std-$(uname -m)-unknown-linux-gnu"}=1.94 \
    sysroot_linux-aarch64=$glibc >&2
fi

# The compiler's own glibc is newer, so the old one goes first. Its libgcc_s asks for the new one,
# but the board's own is what gets loaded.
link=(--sysroot="$sysroot" -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" -Wl,--allow-shlib-undefined)
CARGO_ENCODED_RUSTFLAGS=$(printf -- '-Clink-arg=%s\x1f' "${link[@]}")-Cstrip=symbols \
  CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
  CARGO_PROFILE_DEV_OPT_LEVEL=0 RUSTC=$tools/bin/rustc \
  cargo build --profile "$profile" --target $triple --target-dir "$folder" --bin tune-worker -p tune-measure

worker=$folder/tune-worker
cp "$folder/$triple/${profile/dev/debug}/tune-worker" "$worker"
newest=$(aarch64-linux-gnu-readelf --version-info "$worker" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1)
if ! printf '%s\n' "$newest" GLIBC_$glibc | sort -CV; then
  echo "error: the worker needs $newest, which is above glibc $glibc" >&2
  exit 1
fi
echo "$worker"
