# The kernels as a shared library for Python. `python -m plugins.bench` runs this project.
cmake_minimum_required(VERSION 3.24)
project(trtscatter_bench LANGUAGES CXX CUDA)

add_subdirectory(../kernels kernels)
add_library(trtscatter_probe SHARED probe.cpp)
target_link_libraries(trtscatter_probe PRIVATE trtscatter_kernels)
# PyTorch brings its own CUDA runtime and its own CUB.
target_link_options(trtscatter_probe PRIVATE LINKER:-Bsymbolic)
