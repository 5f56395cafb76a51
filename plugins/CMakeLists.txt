# The TensorRT plugin libraries. `trtscatter plugin build` runs this project.
cmake_minimum_required(VERSION 3.24)
project(trtscatter_plugin LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc
             HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "nvcc was not found. Install the CUDA toolkit, then put nvcc on PATH or set CUDA_HOME.")
endif()
include(tensorrt/headers.cmake)

add_subdirectory(kernels)
add_subdirectory(tensorrt)
