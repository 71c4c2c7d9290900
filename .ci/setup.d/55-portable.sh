# shellcheck shell=bash
# Vulkan on the CPU with its validation layers, and what lints the JavaScript and drives Chromium.
apt_install libvulkan1 mesa-vulkan-drivers vulkan-validationlayers
command -v npm >/dev/null || apt_install nodejs npm
npm ci --silent --no-audit --no-fund
