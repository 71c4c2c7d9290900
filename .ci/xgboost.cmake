# XGBoost's files share heavy headers, so together and without debug data they build in under half the time.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 40)
set(CMAKE_CXX_FLAGS_DEBUG "" CACHE STRING "")
