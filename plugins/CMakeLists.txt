# The TensorRT plugin libraries. `trtscatter plugin build` runs this project.
cmake_minimum_required(VERSION 3.24)
project(trtscatter_plugin LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

set(nvcc nvcc)
if(NOT "$ENV{CUDACXX}" STREQUAL "")
  set(nvcc "$ENV{CUDACXX}")
endif()
find_program(CMAKE_CUDA_COMPILER "${nvcc}" HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "${nvcc} was not found. Install the CUDA toolkit, then put nvcc on PATH or set CUDA_HOME.")
endif()
include(tensorrt/headers.cmake)

set(architectures ${CMAKE_CUDA_ARCHITECTURES} $ENV{CUDAARCHS})
enable_language(CUDA)
if(NOT architectures)
  # Machine code also runs on the later GPUs of its major version; 90 adds PTX, which serves all others.
  # A Jetson is promised no such compatibility, so Orin (87) has its own.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 87-real 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
  endif()
endif()

add_subdirectory(kernels)
add_subdirectory(tensorrt)
