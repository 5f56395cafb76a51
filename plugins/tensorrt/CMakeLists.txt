# Needs headers.cmake and a kernel target. The tests set TRTSCATTER_KERNELS to the kernels compiled for the host.
if(NOT TRTSCATTER_KERNELS)
  set(TRTSCATTER_KERNELS trtscatter_kernels)
endif()
find_package(CUDAToolkit REQUIRED)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
include_directories(SYSTEM "${TENSORRT_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
include_directories(../kernels)
add_compile_options(-Wall -Wextra)

add_library(trtscatter_layer OBJECT creator.cpp fields.cpp layer.cpp log.cpp message_pass.cpp order.cpp scatter.cpp)
add_library(trtscatter MODULE get_creators.cpp)
add_library(trtscatter_register MODULE self_register.cpp)

foreach(library trtscatter trtscatter_register)
  target_link_libraries(${library} PRIVATE trtscatter_layer ${TRTSCATTER_KERNELS} ${CMAKE_DL_LIBS})
  # nodelete: engines and registries hold the plugin's objects after the program has closed the file.
  target_link_options(${library} PRIVATE
                      "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/lib")
endforeach()
