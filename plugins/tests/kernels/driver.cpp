// Scatters, through the C interface where the thresholds are the default ones.
#include "launch.h"
#include "requests.h"

using namespace trtscatter;

namespace {

void run(const Request& request, const trtscatter_problem& problem, const Tuning& tuning, Answer& answer) {
  const Layout layout = make_layout(problem);
  const auto tensor = [&](int64_t elements, int32_t type) {
    return Memory(static_cast<size_t>(elements) * value_bytes(type), request.unaligned ? value_bytes(type) : 0);
  };
  const Memory data = tensor(layout.data_size, problem.value_type),
               output = tensor(layout.data_size, problem.value_type);
  const Memory index = tensor(layout.index_size(), problem.index_type);
  const Memory updates = tensor(layout.updates_size(), problem.value_type);
  for (const Memory* input : {&data, &index, &updates}) receive(input->get(), input->size);
  // Only what this plan uses, though the launch is told of the whole bound: an overrun then meets the sanitizer.
  const Memory workspace(answer.workspace_used, request.unaligned);
  const Buffers b{data.get(),
                  index.get(),
                  updates.get(),
                  (request.in_place ? data : output).get(),
                  &answer.bad_count,
                  workspace.get(),
                  answer.workspace_bound - request.missing_workspace};
  answer.status = request.default_tuning ? trtscatter_launch(&problem, b.data, b.index, b.updates, b.output,
                                                             b.bad_count, b.workspace, b.workspace_bytes, nullptr)
                                         : launch(problem, b, nullptr, tuning);
  std::fwrite(&answer, sizeof answer, 1, stdout);
  std::fwrite(b.output, 1, data.size, stdout);
}

}  // namespace

int main() {
  for (Request request; std::fread(&request, sizeof request, 1, stdin) == 1;) {
    trtscatter_problem problem;
    Tuning tuning;
    receive(&problem, sizeof problem);
    if (!request.default_tuning) receive(&tuning, sizeof tuning);
    Answer answer{};
    answer.bad_count = -1;
    answer.workspace_bound =
        request.default_tuning ? trtscatter_workspace_size(&problem) : workspace_bound(problem, tuning);
    if (const char* why = trtscatter_validate(&problem)) {
      std::snprintf(answer.invalid, sizeof answer.invalid, "%s", why);
    } else {
      const Conditions conditions{!request.unaligned, request.vector_atomics != 0};
      const Plan plan = choose(problem, conditions, tuning);
      std::snprintf(answer.kernel, sizeof answer.kernel, "%s", name(plan.kernel));
      answer.workspace_used = workspace_used(problem, plan, conditions, tuning);
    }
    if (request.launch) {
      run(request, problem, tuning, answer);
    } else {
      answer.status = trtscatter_launch(&problem, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, 0, nullptr);
      std::fwrite(&answer, sizeof answer, 1, stdout);
    }
  }
}
