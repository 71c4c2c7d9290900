# shellcheck shell=bash
# NVIDIA's run-time compilers, which need no GPU. Both wheels have the same folder names, so each
# gets its own place.
for major in 11 12; do
    folder="$CI_CACHE/nvrtc$major"
    if [ ! -d "$folder/nvidia/cuda_nvrtc/lib" ]; then
        pip_install --no-deps --target "$folder" \
            "nvidia-cuda-nvrtc-cu$major"
    fi
    export "TUNE_TEST_NVRTC$major=$folder"
done
export TUNE_NVRTC="$CI_CACHE/nvrtc12"

# The oldest NVRTC that tune takes knows fewer options. It has no wheel, and comes in a whole toolkit.
export TUNE_TEST_OLDEST_NVRTC="$CI_CACHE/nvrtc-oldest"
if [ ! -d "$TUNE_TEST_OLDEST_NVRTC" ]; then
    toolkit=$(mktemp -d)
    MAMBA_ROOT_PREFIX=$toolkit/root micromamba create --quiet --yes --no-deps --prefix "$toolkit/cuda" \
        --channel conda-forge cudatoolkit=11.2.2
    mkdir "$toolkit/kept" && cp -a "$toolkit"/cuda/lib/libnvrtc* "$toolkit/kept"
    mv "$toolkit/kept" "$TUNE_TEST_OLDEST_NVRTC" && rm -rf "$toolkit"
fi

export TUNE_NVDISASM="$CI_CACHE/nvdisasm/nvidia/cu13/bin/nvdisasm"
[ -x "$TUNE_NVDISASM" ] || pip_install --no-deps --target "$CI_CACHE/nvdisasm" nvidia-cuda-nvdisasm
