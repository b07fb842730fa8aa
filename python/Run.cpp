//===- Run.cpp - Tensors and fallbacks of one call ------------------------===//

#include "Run.h"

using Torch = nb::ndarray<nb::pytorch>;

static nb::dlpack::dtype getDLPackType(int dtype) {
  using Code = nb::dlpack::dtype_code;
  constexpr std::pair<Code, uint8_t> kTypes[] = {
      {Code::Bool, 8},   {Code::UInt, 8},    {Code::Int, 8},
      {Code::Int, 16},   {Code::Int, 32},    {Code::Int, 64},
      {Code::Float, 16}, {Code::Bfloat, 16}, {Code::Float, 32},
      {Code::Float, 64}};
  return {static_cast<uint8_t>(kTypes[dtype].first), kTypes[dtype].second, 1};
}

std::vector<QdqTensor> borrow(const Arrays &arrays) {
  std::vector<QdqTensor> tensors;
  for (const auto &[name, array] : arrays) {
    int dtype = QdqDTypeBool;
    while (getDLPackType(dtype) != array.dtype())
      if (++dtype > QdqDTypeF64)
        throw nb::type_error(
            ("'" + name + "' has a dtype that QDQ lacks").c_str());
    tensors.push_back({name.c_str(), static_cast<QdqDType>(dtype), array.ndim(),
                       array.shape_ptr(), const_cast<void *>(array.data())});
  }
  return tensors;
}

nb::object share(const QdqTensor &tensor, nb::handle owner) {
  std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.rank);
  return Torch(tensor.data, shape.size(), shape.data(), owner, nullptr,
               getDLPackType(tensor.dtype), nb::device::cpu::value)
      .cast(nb::rv_policy::reference);
}

bool Run::runFallback(const char *call, const QdqTensor *inputs,
                      size_t numInputs, const QdqTensor *outputs,
                      size_t numOutputs, void *userData) {
  auto &run = *static_cast<Run *>(userData);
  nb::gil_scoped_acquire acquire;
  auto shareAll = [](const QdqTensor *tensors, size_t count) {
    nb::list list;
    for (size_t index = 0; index < count; ++index)
      list.append(share(tensors[index], nb::handle()));
    return list;
  };
  try {
    run.fallback(call, shareAll(inputs, numInputs),
                 shareAll(outputs, numOutputs));
  } catch (...) {
    raisedByHook = std::current_exception();
  }
  return !raisedByHook;
}
