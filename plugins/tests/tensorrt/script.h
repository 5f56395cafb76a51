// One layer and its runs, as tests/plugin/driver.py writes them.
#pragma once

#include <NvInferRuntime.h>

#include <istream>
#include <string>
#include <vector>

#include "device.h"

// A PluginField that owns its name and data.
struct Field {
  std::string name;
  nvinfer1::PluginFieldType type;
  int32_t length;
  Bytes data;
};

struct Tensor {
  nvinfer1::Dims dims;
  Bytes data;
};

struct Script {
  std::string layer;
  std::vector<Field> fields;
  std::vector<nvinfer1::DynamicPluginTensorDesc> inputs;
  std::vector<std::vector<Tensor>> runs;
};

Script read_script(std::istream& text);

// "x", then two hexadecimal digits a byte.
std::string to_word(const Bytes& bytes);
