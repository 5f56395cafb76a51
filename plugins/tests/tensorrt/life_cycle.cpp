// life_cycle LIBRARY < SCRIPT
// Makes the calls that TensorRT's builder and runtime make on a plugin, in their documented order, and prints
// what came of them. Each object is destroyed as early as TensorRT may destroy it.
#include <dlfcn.h>

#include <iostream>
#include <stdexcept>

#include "expressions.h"
#include "script.h"

namespace {

using namespace nvinfer1;
using Plugin = std::unique_ptr<IPluginV3>;

constexpr char kDirt = '\xa5';  // outputs and the workspace start with it

// The plugin reported an error from this call, as it should for a bad layer.
struct Refused {
  const char* call;
};

void expect(bool success, const char* call) {
  if (!success) throw Refused{call};
}

template <typename Capability, PluginCapabilityType kType>
Capability& capability(const Plugin& plugin) {
  IPluginCapability* found = plugin->getCapabilityInterface(kType);
  expect(found, "getCapabilityInterface");
  return *static_cast<Capability*>(found);
}
constexpr auto core = capability<IPluginV3OneCore, PluginCapabilityType::kCORE>;
constexpr auto building = capability<IPluginV3OneBuild, PluginCapabilityType::kBUILD>;
constexpr auto running = capability<IPluginV3OneRuntime, PluginCapabilityType::kRUNTIME>;

size_t size_in_bytes(const PluginTensorDesc& tensor) {
  const DataType type = tensor.type;
  size_t size = type == DataType::kINT64 ? 8 : type == DataType::kHALF || type == DataType::kBF16 ? 2 : 4;
  for (int32_t d = 0; d < tensor.dims.nbDims; ++d) size *= tensor.dims.d[d];
  return size;
}

IPluginCreatorV3One& load_creator(const char* path, const std::string& name) {
  void* library = dlopen(path, RTLD_NOW);
  void* entry = library ? dlsym(library, "getCreators") : nullptr;
  if (!entry) throw std::runtime_error(dlerror());
  int32_t count = 0;
  auto* creators = reinterpret_cast<IPluginCreatorInterface* const* (*)(int32_t&)>(entry)(count);
  for (int32_t i = 0; i < count; ++i) {
    expect(creators[i]->getInterfaceInfo().kind == std::string("PLUGIN CREATOR_V3ONE"), "getCreators");
    auto& creator = *static_cast<IPluginCreatorV3One*>(creators[i]);
    if (creator.getPluginName() == name) return creator;
  }
  throw Refused{"getCreators"};
}

Plugin create(IPluginCreatorV3One& creator, const std::vector<Field>& fields, TensorRTPhase phase) {
  std::vector<std::vector<char>> copies;  // of the exact size, and gone when createPlugin has returned
  std::vector<PluginField> views;
  for (const Field& field : fields) {
    const auto& data = copies.emplace_back(field.data.begin(), field.data.end());
    views.emplace_back(field.name.c_str(), data.data(), field.type, field.length);
  }
  const PluginFieldCollection collection{static_cast<int32_t>(views.size()), views.data()};
  Plugin plugin(creator.createPlugin(std::string("the_layer_of_this_script").c_str(), &collection, phase));
  expect(plugin != nullptr, "createPlugin");
  return plugin;
}

std::vector<Field> serialise(const Plugin& plugin) {
  const PluginFieldCollection* collection = running(plugin).getFieldsToSerialize();
  expect(collection, "getFieldsToSerialize");
  std::vector<Field> fields;
  for (int32_t i = 0; i < collection->nbFields; ++i) {
    const PluginField& field = collection->fields[i];
    expect(field.type == PluginFieldType::kCHAR || field.type == PluginFieldType::kINT32, "getFieldsToSerialize");
    const size_t size = field.length * (field.type == PluginFieldType::kCHAR ? 1 : sizeof(int32_t));
    fields.push_back({field.name, field.type, field.length, Bytes(static_cast<const char*>(field.data), size)});
  }
  return fields;
}

struct Engine {
  Expressions expressions;
  std::vector<DataType> output_types;
  std::vector<DimsExprs> output_shapes;
  size_t workspace_size = 0;
  std::string name, version, name_space;
  std::vector<Field> fields;

  std::vector<PluginTensorDesc> outputs_for(const std::vector<PluginTensorDesc>& inputs) const {
    std::vector<PluginTensorDesc> outputs;
    for (size_t i = 0; i < output_types.size(); ++i) {
      outputs.push_back({Expressions::evaluate(output_shapes[i], inputs), output_types[i], TensorFormat::kLINEAR, 1});
    }
    return outputs;
  }
};

// Prints each combination that the plugin takes, asking position by position as the builder does.
void print_formats(IPluginV3OneBuild& plugin, std::vector<DynamicPluginTensorDesc> tensors, int32_t input_count,
                   int32_t position = 0) {
  const auto count = static_cast<int32_t>(tensors.size());
  if (position == count) {
    std::cout << "formats";
    for (const auto& tensor : tensors) std::cout << ' ' << int(tensor.desc.type) << ' ' << int(tensor.desc.format);
    std::cout << '\n';
    return;
  }
  for (int32_t type = 0; type < EnumMax<DataType>(); ++type) {
    for (int32_t format = 0; format < EnumMax<TensorFormat>(); ++format) {
      tensors[position].desc.type = static_cast<DataType>(type);
      tensors[position].desc.format = static_cast<TensorFormat>(format);
      if (plugin.supportsFormatCombination(position, tensors.data(), input_count, count - input_count)) {
        print_formats(plugin, tensors, input_count, position + 1);
      }
    }
  }
}

std::vector<DynamicPluginTensorDesc> outputs_over_profile(const Engine& engine, const Script& script) {
  std::vector<DynamicPluginTensorDesc> outputs(engine.output_types.size());
  std::vector<PluginTensorDesc> inputs;
  for (const auto& input : script.inputs) inputs.push_back(input.desc);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i].desc = engine.outputs_for(inputs)[i];
  for (auto bound : {&DynamicPluginTensorDesc::min, &DynamicPluginTensorDesc::opt, &DynamicPluginTensorDesc::max}) {
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].dims = script.inputs[i].*bound;
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].*bound = engine.outputs_for(inputs)[i].dims;
  }
  return outputs;
}

void build(IPluginCreatorV3One& creator, const Script& script, Engine& engine) {
  const Plugin plugin(create(creator, script.fields, TensorRTPhase::kBUILD)->clone());
  expect(plugin != nullptr, "clone");
  IPluginV3OneBuild& layer = building(plugin);
  const auto& inputs = script.inputs;
  const int32_t input_count = static_cast<int32_t>(inputs.size()), output_count = layer.getNbOutputs();

  std::vector<DataType> types;
  std::vector<DimsExprs> shapes;
  for (int32_t i = 0; i < input_count; ++i) {
    types.push_back(inputs[i].desc.type);
    shapes.push_back(engine.expressions.of_input(i, inputs[i].desc.dims));
  }
  engine.output_types.resize(output_count);
  engine.output_shapes.resize(output_count);
  expect(!layer.getOutputDataTypes(engine.output_types.data(), output_count, types.data(), input_count),
         "getOutputDataTypes");
  expect(!layer.getOutputShapes(shapes.data(), input_count, nullptr, 0, engine.output_shapes.data(), output_count,
                                engine.expressions),
         "getOutputShapes");

  const auto outputs = outputs_over_profile(engine, script);
  auto tensors = inputs;
  tensors.insert(tensors.end(), outputs.begin(), outputs.end());
  print_formats(layer, tensors, input_count);
  expect(!layer.configurePlugin(inputs.data(), input_count, outputs.data(), output_count), "configurePlugin");
  expect(layer.getNbTactics() == 0, "getNbTactics");
  engine.workspace_size = layer.getWorkspaceSize(inputs.data(), input_count, outputs.data(), output_count);
  expect(engine.workspace_size < size_t{1} << 40, "getWorkspaceSize");
  std::cout << "timing_cache_id " << to_word(layer.getTimingCacheID()) << '\n';

  engine.name = core(plugin).getPluginName();
  engine.version = core(plugin).getPluginVersion();
  engine.name_space = core(plugin).getPluginNamespace();
  engine.fields = serialise(plugin);
  for (const Field& field : engine.fields) {
    std::cout << "stored " << field.name << ' ' << int(field.type) << ' ' << to_word(field.data) << '\n';
  }
}

void run(const Engine& engine, const Script& script, const std::vector<Tensor>& tensors, IPluginV3OneRuntime& layer,
         const DeviceMemory& workspace) {
  std::vector<PluginTensorDesc> inputs;
  std::vector<DeviceMemory> memory;
  std::vector<void*> addresses;
  for (size_t i = 0; i < tensors.size(); ++i) {
    inputs.push_back({tensors[i].dims, script.inputs[i].desc.type, TensorFormat::kLINEAR, 1});
    memory.push_back(upload(tensors[i].data));
  }
  const auto outputs = engine.outputs_for(inputs);
  for (const auto& output : outputs) memory.push_back(upload(Bytes(size_in_bytes(output), kDirt)));
  for (const auto& each : memory) addresses.push_back(each.get());

  // A refusal here does not spare enqueue: it must refuse too, and not touch memory.
  const bool accepted = !layer.onShapeChange(inputs.data(), static_cast<int32_t>(inputs.size()), outputs.data(),
                                             static_cast<int32_t>(outputs.size()));
  const int status = run_on_stream([&](cudaStream_t stream) {
    return layer.enqueue(inputs.data(), outputs.data(), addresses.data(), addresses.data() + inputs.size(),
                         workspace.get(), stream);
  });
  if (!accepted && !status) throw std::logic_error("enqueue took shapes that onShapeChange refused");
  expect(accepted, "onShapeChange");
  expect(!status, "enqueue");

  for (size_t i = 0; i < inputs.size(); ++i) {
    if (download(memory[i], tensors[i].data.size()) != tensors[i].data) throw std::logic_error("an input changed");
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::cout << "output " << int(outputs[i].type) << ' '
              << to_word(download(memory[inputs.size() + i], size_in_bytes(outputs[i])));
    for (int32_t d = 0; d < outputs[i].dims.nbDims; ++d) std::cout << ' ' << outputs[i].dims.d[d];
    std::cout << '\n';
  }
}

void restore_and_run(IPluginCreatorV3One& creator, const Script& script, const Engine& engine) {
  expect(engine.name == creator.getPluginName() && engine.version == creator.getPluginVersion() &&
             engine.name_space == creator.getPluginNamespace(),
         "getCreator");
  const Plugin plugin(running(create(creator, engine.fields, TensorRTPhase::kRUNTIME)).attachToContext(nullptr));
  expect(plugin != nullptr, "attachToContext");
  expect(!running(plugin).setTactic(0), "setTactic");
  const DeviceMemory workspace = upload(Bytes(engine.workspace_size, kDirt));
  for (const auto& tensors : script.runs) run(engine, script, tensors, running(plugin), workspace);
}

}  // namespace

int main(int argument_count, char** arguments) {
  if (argument_count != 2) {
    std::cerr << "usage: life_cycle LIBRARY < SCRIPT\n";
    return 2;
  }
  std::ios::sync_with_stdio(false);
  try {
    const Script script = read_script(std::cin);
    IPluginCreatorV3One& creator = load_creator(arguments[1], script.layer);
    Engine engine;
    build(creator, script, engine);
    restore_and_run(creator, script, engine);
  } catch (const Refused& refused) {
    std::cout << "refused " << refused.call << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
