# The life-cycle driver. tests/plugin builds and runs it.
# With -DTRTSCATTER_KERNELS=FILE, the library of ../kernels built under ASan and UBSan, it also builds the plugin over that.
# Without, the driver keeps its tensors on the GPU, for the library that users build.
cmake_minimum_required(VERSION 3.24)
project(trtscatter_life_cycle LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(CUDAToolkit REQUIRED)
include(../../tensorrt/headers.cmake)

if(TRTSCATTER_KERNELS)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined -pthread)
  add_subdirectory(../../tensorrt tensorrt)
  add_executable(life_cycle life_cycle.cpp script.cpp device_host.cpp)
else()
  add_executable(life_cycle life_cycle.cpp script.cpp device_cuda.cpp)
  target_link_libraries(life_cycle PRIVATE CUDA::cudart_static)
endif()
target_include_directories(life_cycle SYSTEM PRIVATE "${TENSORRT_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(life_cycle PRIVATE -Wall -Wextra)
target_link_libraries(life_cycle PRIVATE ${CMAKE_DL_LIBS})
