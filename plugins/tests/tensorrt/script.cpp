#include "script.h"

#include <stdexcept>

namespace {

constexpr char kDigits[] = "0123456789abcdef";

template <typename T>
T read(std::istream& text) {
  T value;
  if (!(text >> value)) throw std::runtime_error("the script ends early");
  return value;
}

Bytes read_bytes(std::istream& text) {
  const auto word = read<std::string>(text);
  const auto digit = [&](size_t i) { return word[i] <= '9' ? word[i] - '0' : word[i] - 'a' + 10; };
  Bytes bytes;
  for (size_t i = 1; i < word.size(); i += 2) bytes += static_cast<char>(digit(i) * 16 + digit(i + 1));
  return bytes;
}

nvinfer1::Dims read_dims(std::istream& text) {
  nvinfer1::Dims dims{read<int32_t>(text), {}};
  for (int32_t d = 0; d < dims.nbDims; ++d) dims.d[d] = read<int64_t>(text);
  return dims;
}

}  // namespace

Script read_script(std::istream& text) {
  Script script;
  for (std::string kind; text >> kind;) {
    if (kind == "layer") {
      script.layer = read<std::string>(text);
    } else if (kind == "field") {
      script.fields.push_back({read<std::string>(text), static_cast<nvinfer1::PluginFieldType>(read<int32_t>(text)),
                               read<int32_t>(text), read_bytes(text)});
    } else if (kind == "input") {
      nvinfer1::DynamicPluginTensorDesc& input = script.inputs.emplace_back();
      input.desc.type = static_cast<nvinfer1::DataType>(read<int32_t>(text));
      input.desc.format = nvinfer1::TensorFormat::kLINEAR;
      for (nvinfer1::Dims* dims : {&input.desc.dims, &input.min, &input.opt, &input.max}) *dims = read_dims(text);
    } else if (kind == "run") {
      std::vector<Tensor>& run = script.runs.emplace_back();
      while (run.size() < script.inputs.size()) run.push_back({read_dims(text), read_bytes(text)});
    } else {
      throw std::runtime_error("unknown word in the script: " + kind);
    }
  }
  return script;
}

std::string to_word(const Bytes& bytes) {
  std::string word = "x";
  for (const unsigned char byte : bytes) word += {kDigits[byte / 16], kDigits[byte % 16]};
  return word;
}
