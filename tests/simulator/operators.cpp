// Wraps every ATen operator's CUDA kernel. The real one runs first, so the checks, allocations and
// launches are torch's own. Its values are then enqueued as a call of the CPU's, on the same
// memory.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ThreadLocalState.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <set>
#include <sstream>
#include <thread>

#include "operation.h"

namespace simulator {
namespace {

using at::Tensor;
using c10::IValue;
using c10::OperatorHandle;
using Values = std::vector<IValue>;

// These read a size back that only their own kernels could have computed.
const std::set<std::string> kSizedByData = {"aten::nonzero",    "aten::_unique",
                                            "aten::_unique2",   "aten::unique_consecutive",
                                            "aten::unique_dim", "aten::unique_dim_consecutive"};

// A GPU sums these in float32. On a CPU their 16-bit forms are slow, or lack its options.
const std::set<std::string> kSummedInFloat = {"aten::mm",
                                              "aten::addmm",
                                              "aten::addmm_",
                                              "aten::bmm",
                                              "aten::baddbmm",
                                              "aten::baddbmm_",
                                              "aten::addmv",
                                              "aten::addmv_",
                                              "aten::_addmm_activation",
                                              "aten::_softmax",
                                              "aten::_log_softmax",
                                              "aten::_softmax_backward_data",
                                              "aten::_log_softmax_backward_data"};

// Hides what follows from the caller's autograd, autocast, modes and profiler.
class Unobserved {
 public:
  Unobserved() : state_(fresh_state()) {}

 private:
  static const at::ThreadLocalState& fresh_state() {
    static const at::ThreadLocalState* const state = [] {
      at::ThreadLocalState* made = nullptr;
      std::thread([&] { made = new at::ThreadLocalState; }).join();
      return made;
    }();
    return *state;
  }

  at::ThreadLocalStateGuard state_;
  at::DisableRecordFunctionGuard unrecorded_;
};

template <class Change>
IValue map_tensors(const IValue& value, const Change& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) list.push_back(map_tensors(item, change));
  return list;
}

// Device memory is seen in place and not kept alive. A host tensor is frozen, as an argument is.
Tensor seen_from_host(const Tensor& tensor) {
  if (tensor.is_cuda()) {
    const auto options = at::TensorOptions(tensor.dtype());
    if (tensor.numel() == 0) return at::empty(tensor.sizes(), options);
    return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), options);
  }
  Tensor frozen = tensor.detach().clone();
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    frozen.unsafeGetTensorImpl()->set_wrapped_number(true);
  }
  return frozen;
}

Values seen_from_host(c10::ArrayRef<IValue> values) {
  const Unobserved unobserved;
  Values seen;
  for (const IValue& value : values) {
    if (value.isDevice()) {
      seen.emplace_back(c10::Device(c10::kCPU));
    } else {
      seen.push_back(map_tensors(value, [](const Tensor& each) { return seen_from_host(each); }));
    }
  }
  return seen;
}

// The place in the GPU's random stream where this call starts.
std::optional<at::PhiloxCudaState> random_state(const OperatorHandle& op, const Values& arguments) {
  if (!op.hasTag(at::Tag::nondeterministic_seeded)) return std::nullopt;
  at::Generator generator = at::cuda::detail::getDefaultCUDAGenerator();
  for (const IValue& argument : arguments) {
    if (argument.isGenerator()) generator = argument.toGenerator();
  }
  if (!generator.device().is_cuda()) return std::nullopt;  // The real kernel says why.
  const std::lock_guard lock(generator.mutex());
  return generator.get<at::CUDAGeneratorImpl>()->philox_cuda_state(0);
}

// In a graph, the seed and the offset are in device memory, which torch sets before each replay.
at::Generator generator_at(const at::PhiloxCudaState& state) {
  const uint64_t seed = state.captured_ ? *state.seed_.ptr : state.seed_.val;
  const uint64_t offset =
      state.captured_ ? *state.offset_.ptr + state.offset_intragraph_ : state.offset_.val;
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  return at::detail::createCPUGenerator(((seed * kOdd) ^ offset) * kOdd >> 32);
}

// The CPU's dropout takes no generator.
Values dropout(const Tensor& input, double rate, const at::Generator& generator) {
  const Tensor kept = at::empty(input.sizes(), at::kBool).bernoulli_(1 - rate, generator);
  return {input.mul(kept).mul_(rate == 1 ? 0 : 1 / (1 - rate)), kept};
}

Values in_float(const OperatorHandle& op, const Values& arguments) {
  const auto widen = [](const Tensor& tensor) {
    return c10::isReducedFloatingType(tensor.scalar_type()) ? tensor.to(at::kFloat) : tensor;
  };
  Values stack;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& argument = op.schema().arguments()[i];
    if (argument.name() == "half_to_float") {
      stack.emplace_back(false);
    } else if (argument.name() == "input_dtype") {
      stack.emplace_back(stack.front().toTensor().scalar_type());
    } else if (argument.name() != "out_dtype" && !argument.is_out()) {
      stack.push_back(map_tensors(arguments[i], widen));
    }
  }
  c10::Dispatcher::singleton().findSchemaOrThrow(op.schema().name().c_str(), "").callBoxed(stack);
  return stack;
}

Values compute(const OperatorHandle& op, Values arguments,
               const std::optional<at::PhiloxCudaState>& random) {
  const c10::FunctionSchema& schema = op.schema();
  if (kSummedInFloat.contains(schema.name())) return in_float(op, arguments);
  if (random && schema.name() == "aten::native_dropout") {
    return dropout(arguments[0].toTensor(), arguments[1].toDouble(), generator_at(*random));
  }
  if (const auto index = schema.argumentIndexWithName("generator"); random && index) {
    arguments[*index] = generator_at(*random);
  }
  op.callBoxed(arguments);
  return arguments;
}

void store(const IValue& target, const IValue& result) {
  if (target.isTensorList()) {
    for (size_t i = 0; i < target.toListRef().size(); ++i) {
      store(target.toListRef()[i], result.toListRef()[i]);
    }
  } else if (target.isTensor() && target.toTensor().defined() && result.toTensor().defined()) {
    const Tensor &to = target.toTensor(), &from = result.toTensor();
    // Some results that only a backward pass reads are left empty by one device or the other.
    if (to.numel() != 0 && from.numel() != 0 && to.data_ptr() != from.data_ptr()) to.copy_(from);
  }
}

// Addresses are left out, so that two captures of the same work read the same.
void describe(std::ostream& text, c10::ArrayRef<IValue> values) {
  for (const IValue& value : values) {
    if (&value != values.begin()) text << ", ";
    if (value.isList()) {
      describe(text << '[', value.toListRef());
      text << ']';
    } else if (!value.isTensor()) {
      value.isGenerator() || value.isStorage() ? text << value.tagKind() : text << value;
    } else if (const Tensor& tensor = value.toTensor(); !tensor.defined()) {
      text << "None";
    } else if (tensor.is_cpu() && tensor.dim() == 0) {
      const Unobserved unobserved;
      text << tensor.item();
    } else {
      text << tensor.scalar_type() << tensor.sizes();
    }
  }
}

// Counted as a copy and a wait, and a copy for each result. The true launches are unknown.
void run_sized_by_data(const OperatorHandle& op, const Values& arguments, Values& stack) {
  const Unobserved unobserved;
  at::empty({}, at::kCUDA).item();
  torch::jit::drop(stack, arguments.size());
  Values inputs = seen_from_host(arguments);
  const bool has_out = op.schema().arguments().back().is_out();
  if (has_out) inputs.back() = at::empty({0}, inputs.back().toTensor().options());
  for (const IValue& result : compute(op, inputs, std::nullopt)) {
    const Tensor from = result.toTensor().contiguous();
    const Tensor to = has_out ? arguments.back().toTensor().resize_(from.sizes())
                              : at::empty(from.sizes(), from.options().device(at::kCUDA));
    stack.emplace_back(to.copy_(from, /*non_blocking=*/true));
  }
}

class Simulated final : public c10::OperatorKernel {
 public:
  explicit Simulated(c10::KernelFunction real) : real_(std::move(real)) {}

  void operator()(const OperatorHandle& op, c10::DispatchKeySet keys, Values* stack) {
    const c10::FunctionSchema& schema = op.schema();
    const Values arguments = torch::jit::last(*stack, schema.arguments().size()).vec();
    Operation operation([&] {
      std::ostringstream text;
      describe(text << op.operator_name() << '(', arguments);
      return text.str() + ')';
    });
    const auto random = random_state(op, arguments);
    if (kSizedByData.contains(schema.name())) {
      run_sized_by_data(op, arguments, *stack);
    } else {
      real_.callBoxed(op, keys, stack);
    }
    if (!operation.needs_values()) return operation.close();
    operation.close([op, random, inputs = seen_from_host(arguments),
                     outputs = seen_from_host(torch::jit::last(*stack, schema.returns().size()))] {
      const Unobserved unobserved;
      const Values results = compute(op, inputs, random);
      for (size_t i = 0; i < outputs.size(); ++i) store(outputs[i], results[i]);
    });
  }

 private:
  c10::KernelFunction real_;
};

struct Silence : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

[[gnu::constructor]] void wrap_operators() {
  using c10::DispatchKey;
  Silence silence;  // Torch warns that a kernel is overridden.
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  at::globalContext().setUserEnabledCuDNN(false);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::")) continue;
    // The others are made of these, above autograd.
    if (!op->hasKernelForDispatchKey(DispatchKey::CUDA) &&
        !op->hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) &&
        !op->hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional)) {
      continue;
    }
    auto kernel = c10::KernelFunction::makeFromBoxedKernel(
        c10::BoxedKernel::makeFromFunctor(std::make_unique<Simulated>(
            op->getComputedKernelForDispatchKey(DispatchKey::CUDA).kernelFunction())));
    // The registration lasts as long as the process.
    new c10::RegistrationHandleRAII(dispatcher.registerImpl(
        name, DispatchKey::CUDA, std::move(kernel), std::nullopt, nullptr, "simulated device"));
  }
}

}  // namespace
}  // namespace simulator
