// The driver's dimension expressions: a constant, or one dimension of one input.
#pragma once

#include <NvInferImpl.h>
#include <NvInferRuntime.h>

#include <deque>
#include <stdexcept>
#include <vector>

class Expression final : public nvinfer1::IDimensionExpr, private nvinfer1::apiv::VDimensionExpr {
 public:
  static constexpr int32_t kConstant = -1;

  Expression(int32_t input, int64_t value) : input_(input), value_(value) { mImpl = this; }
  ~Expression() noexcept override = default;

  int64_t evaluate(const std::vector<nvinfer1::PluginTensorDesc>& inputs) const {
    return isConstant() ? value_ : inputs[input_].dims.d[value_];
  }

 private:
  bool isConstant() const override { return input_ == kConstant; }
  int64_t getConstantValue() const override { return value_; }
  bool isSizeTensor() const override { return false; }

  int32_t input_;
  int64_t value_;  // the constant, or the input's axis
};

class Expressions final : public nvinfer1::IExprBuilder, private nvinfer1::apiv::VExprBuilder {
 public:
  Expressions() { mImpl = this; }
  ~Expressions() noexcept override = default;

  nvinfer1::DimsExprs of_input(int32_t input, const nvinfer1::Dims& declared) {
    nvinfer1::DimsExprs shape{declared.nbDims, {}};
    for (int32_t d = 0; d < declared.nbDims; ++d) {
      shape.d[d] = declared.d[d] < 0 ? &all_.emplace_back(input, d) : constant(declared.d[d]);
    }
    return shape;
  }

  static nvinfer1::Dims evaluate(const nvinfer1::DimsExprs& shape,
                                 const std::vector<nvinfer1::PluginTensorDesc>& inputs) {
    nvinfer1::Dims dims{shape.nbDims, {}};
    for (int32_t d = 0; d < dims.nbDims; ++d) dims.d[d] = static_cast<const Expression*>(shape.d[d])->evaluate(inputs);
    return dims;
  }

 private:
  using Dimension = nvinfer1::IDimensionExpr;

  const Dimension* constant(int64_t value) override { return &all_.emplace_back(Expression::kConstant, value); }
  const Dimension* operation(nvinfer1::DimensionOperation, const Dimension&, const Dimension&) override {
    throw std::logic_error("the plugin computes no dimension");
  }
  const Dimension* declareSizeTensor(int32_t, const Dimension&, const Dimension&) override {
    throw std::logic_error("no output's size depends on data");
  }

  std::deque<Expression> all_;
};
