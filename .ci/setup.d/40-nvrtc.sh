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
