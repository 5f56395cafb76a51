# The scatter kernels as a static library. The caller enables CUDA and sets CMAKE_CUDA_ARCHITECTURES.
add_library(trtscatter_kernels STATIC
  layout.cpp messages.cpp plan.cpp validate.cpp workspace.cpp launch.cu launch_messages.cu cuda/sort.cu)
target_include_directories(trtscatter_kernels PUBLIC . PRIVATE cuda)
target_compile_features(trtscatter_kernels PUBLIC cxx_std_17 PRIVATE cuda_std_17)
set_target_properties(trtscatter_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
