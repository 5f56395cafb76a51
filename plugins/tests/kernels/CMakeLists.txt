# trtscatter_kernels_host: the kernels' own source behind the same C interface, run on host threads.
# Sanitizers come through CMAKE_CXX_FLAGS. Configure this folder alone, or add it to another project.
cmake_minimum_required(VERSION 3.24)
project(trtscatter_kernels_host CXX)

find_package(CUDAToolkit REQUIRED)  # only for the half types' headers
find_package(Threads REQUIRED)

set(kernels ${CMAKE_CURRENT_SOURCE_DIR}/../../kernels)
add_library(trtscatter_kernels_host STATIC
  ${kernels}/layout.cpp ${kernels}/messages.cpp ${kernels}/plan.cpp ${kernels}/validate.cpp ${kernels}/workspace.cpp
  launch.cpp grid.cpp)
target_include_directories(trtscatter_kernels_host PUBLIC ${kernels} PRIVATE .)
target_include_directories(trtscatter_kernels_host SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_features(trtscatter_kernels_host PUBLIC cxx_std_17)
# Like all CUDA code, the kernels read floats as integers and as vectors.
target_compile_options(trtscatter_kernels_host PRIVATE -fno-strict-aliasing -Wall -Wextra)
target_link_libraries(trtscatter_kernels_host PUBLIC Threads::Threads)
set_target_properties(trtscatter_kernels_host PROPERTIES POSITION_INDEPENDENT_CODE ON)

if(PROJECT_IS_TOP_LEVEL)
  foreach(driver driver message_driver)
    add_executable(${driver} ${driver}.cpp)
    target_link_libraries(${driver} PRIVATE trtscatter_kernels_host)
  endforeach()
endif()
