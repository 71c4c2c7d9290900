# For the `xgboost` feature. Its bindings come out empty under a recent libclang.
apt_install cmake make g++ libclang1-14 libclang-common-14-dev
export LIBCLANG_PATH=/usr/lib/llvm-14/lib
