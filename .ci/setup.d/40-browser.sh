# shellcheck shell=bash
# The report's test opens the page in Chromium.
apt_install chromium
