// The kernels' source, given to the C++ compiler.
#include "launch.cu"
#include "launch_messages.cu"
