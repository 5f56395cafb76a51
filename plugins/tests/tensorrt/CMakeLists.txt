# The life-cycle driver. tests/plugin builds and runs it.
#   -DTRTSCATTER_ON_HOST=ON   also builds the plugin over the kernels compiled for the host, all under ASan and UBSan
#   -DTRTSCATTER_ON_HOST=OFF  the driver keeps its tensors on the GPU, for the library that users build
cmake_minimum_required(VERSION 3.24)
project(trtscatter_life_cycle LANGUAGES CXX)
option(TRTSCATTER_ON_HOST "Run the kernels on the host" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(CUDAToolkit REQUIRED)
include(../../tensorrt/headers.cmake)

if(TRTSCATTER_ON_HOST)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
  set(TRTSCATTER_KERNELS trtscatter_kernels_host)
  add_subdirectory(../kernels kernels EXCLUDE_FROM_ALL)
  add_subdirectory(../../tensorrt tensorrt)
  add_executable(life_cycle life_cycle.cpp script.cpp device_host.cpp)
else()
  add_executable(life_cycle life_cycle.cpp script.cpp device_cuda.cpp)
  target_link_libraries(life_cycle PRIVATE CUDA::cudart_static)
endif()
target_include_directories(life_cycle SYSTEM PRIVATE "${TENSORRT_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(life_cycle PRIVATE -Wall -Wextra)
target_link_libraries(life_cycle PRIVATE ${CMAKE_DL_LIBS})
