# Sets TENSORRT_INCLUDE_DIR. A folder that the user names is the only one searched: the headers decide which
# TensorRT the self-registering library accepts.
if(NOT TENSORRT_ROOT)
  set(TENSORRT_ROOT "$ENV{TENSORRT_ROOT}")
endif()
if(TENSORRT_ROOT)
  set(searched "${TENSORRT_ROOT}")
  find_path(TENSORRT_INCLUDE_DIR NvInferRuntime.h PATHS "${TENSORRT_ROOT}"
            PATH_SUFFIXES include include/${CMAKE_LIBRARY_ARCHITECTURE} NO_DEFAULT_PATH)
else()
  set(searched "the system's include folders")
  file(GLOB unpacked /usr/local/TensorRT-[0-9]* /opt/TensorRT-[0-9]*)
  list(SORT unpacked COMPARE NATURAL ORDER DESCENDING)
  find_path(TENSORRT_INCLUDE_DIR NvInferRuntime.h
            PATHS ENV CONDA_PREFIX /usr/local/tensorrt /opt/tensorrt ${unpacked} PATH_SUFFIXES include)
endif()
if(NOT TENSORRT_INCLUDE_DIR)
  message(FATAL_ERROR
    "NvInferRuntime.h was not found in ${searched}. TensorRT's wheels hold no headers. Install the package "
    "libnvinfer-headers-dev, or set TENSORRT_ROOT to TensorRT's unpacked tarball or to a clone of "
    "https://github.com/NVIDIA/TensorRT.")
endif()

# The first number defined so is the release's own, whichever of the header's spellings it has.
foreach(part MAJOR MINOR)
  file(STRINGS "${TENSORRT_INCLUDE_DIR}/NvInferVersion.h" line LIMIT_COUNT 1
       REGEX "^#define (NV_TENSORRT_${part}|TRT_${part}_[A-Z]+) +[0-9]+")
  string(REGEX MATCH " ([0-9]+)" line "${line}")
  set(TENSORRT_${part} "${CMAKE_MATCH_1}")
endforeach()
if("${TENSORRT_MAJOR}.${TENSORRT_MINOR}" VERSION_LESS 10.1)
  message(FATAL_ERROR
    "The headers in ${TENSORRT_INCLUDE_DIR} are of version ${TENSORRT_MAJOR}.${TENSORRT_MINOR}. Set TENSORRT_ROOT "
    "to standard TensorRT 10.1 or later; TensorRT-RTX takes no plugins.")
endif()
message(STATUS "TensorRT ${TENSORRT_MAJOR}.${TENSORRT_MINOR}: ${TENSORRT_INCLUDE_DIR}")
