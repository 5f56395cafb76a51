// Message passes, each after the order of its index.
#include "messages.h"
#include "requests.h"

using namespace trtscatter;

namespace {

constexpr int32_t kWithGivenOrder = 2;  // as Request::launch

void run(const Request& request, MessageProblem p, const Tuning& tuning, Answer& answer) {
  const auto tensor = [&](int64_t elements, int32_t type) {
    return Memory(static_cast<size_t>(elements) * value_bytes(type), request.unaligned ? value_bytes(type) : 0);
  };
  const Memory data = tensor(p.bins * p.width, p.value_type), output = tensor(p.bins * p.width, p.value_type);
  const Memory index = tensor(p.edges, p.index_type), sources = tensor(p.edges, p.source_type);
  const Memory rows = tensor(p.rows * p.width, p.value_type), weights = tensor(p.weight_rows * p.heads, p.value_type);
  const Memory sorted_index = tensor(p.edges, TRTSCATTER_INT32), order = tensor(p.edges, TRTSCATTER_INT32);
  for (const Memory* input : {&data, &index, &rows, &sources, &weights}) receive(input->get(), input->size);
  auto* positions = reinterpret_cast<int32_t*>(order.get());

  const bool given = request.launch == kWithGivenOrder;
  if (given) {
    receive(order.get(), order.size);
  } else {
    const OrderProblem sort{p.bins, p.edges, p.index_type};
    const Memory workspace(workspace_bound(sort), request.unaligned);
    auto* bins = reinterpret_cast<int32_t*>(sorted_index.get());
    if (launch(sort, {index.get(), bins, positions, workspace.get(), workspace.size}, nullptr)) std::abort();
    p.index_type = TRTSCATTER_INT32;
  }
  const Memory workspace(answer.workspace_bound, request.unaligned);
  const MessageBuffers buffers{data.get(),    (given ? index : sorted_index).get(),
                               positions,     rows.get(),
                               sources.get(), weights.get(),
                               (request.in_place ? data : output).get(),
                               workspace.get(), workspace.size};
  answer.status = launch(p, buffers, nullptr, tuning);
  std::fwrite(&answer, sizeof answer, 1, stdout);
  for (const Memory* result : {&sorted_index, &order}) std::fwrite(result->get(), 1, result->size, stdout);
  std::fwrite(buffers.output, 1, data.size, stdout);
}

}  // namespace

int main() {
  for (Request request; std::fread(&request, sizeof request, 1, stdin) == 1;) {
    MessageProblem problem;
    Tuning tuning;
    receive(&problem, sizeof problem);
    if (!request.default_tuning) receive(&tuning, sizeof tuning);
    Answer answer{};
    if (const char* why = validate(problem)) {
      std::snprintf(answer.invalid, sizeof answer.invalid, "%s", why);
    } else {
      const Plan plan = choose(problem, !request.unaligned, tuning);
      std::snprintf(answer.kernel, sizeof answer.kernel, "%s", name(plan.kernel));
      answer.workspace_bound = workspace_bound(problem, tuning);
    }
    if (request.launch) {
      run(request, problem, tuning, answer);
    } else {
      answer.status = launch(problem, {}, nullptr, tuning);
      std::fwrite(&answer, sizeof answer, 1, stdout);
    }
  }
}
