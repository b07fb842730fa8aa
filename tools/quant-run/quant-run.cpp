//===- quant-run.cpp - Runs an artifact on a tensor file ------------------===//

#include "../DeferredInterrupt.h"
#include "qdq/Runtime/Error.h"
#include "qdq/Runtime/Model.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <iostream>

#include <getopt.h>

using namespace qdqrt;

static constexpr char kUsage[] =
    "usage: quant-run ARTIFACT --input IN.safetensors --output "
    "OUT.safetensors\n"
    "       quant-run ARTIFACT --input IN.safetensors --profile [--repeat N]\n"
    "\n"
    "--function NAME picks one of several public functions.\n"
    "--profile prints the time of each kernel, as the mean of N warm calls.\n"
    "Inputs are named as in `forward`, and outputs output0, output1, and so "
    "on.\n"
    "QDQ_NUM_THREADS sets the threads, and QDQ_CPU caps the instruction set.\n"
    "QDQ_CUDA_DRIVER names another CUDA driver than the system's.\n";

static int parseRepeats(const std::string &text) {
  int count = 0;
  const char *end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1)
    fail("--repeat is '", text, "', but must be a positive number");
  return count;
}

static void printProfile(const Model &model, const TensorMap &inputs,
                         RunOptions options, int repeats) {
  Profile profile;
  options.profile = &profile;
  auto start = std::chrono::steady_clock::now();
  for (int repeat = 0; repeat < repeats; ++repeat)
    model.run(inputs, options);
  std::chrono::duration<double> whole =
      std::chrono::steady_clock::now() - start;

  std::vector<std::pair<Kernel, KernelCost>> rows(profile.begin(),
                                                  profile.end());
  std::sort(rows.begin(), rows.end(), [](const auto &a, const auto &b) {
    return a.second.time > b.second.time;
  });
  KernelCost all;
  for (const auto &[kernel, cost] : rows) {
    all.numLaunches += cost.numLaunches;
    all.time += cost.time;
  }
  std::printf("%.3f ms a call, %.1f%% of it in %ld launches (mean of %d calls, "
              "%s)\n\n",
              1e3 * whole.count() / repeats, 100 * all.time / whole,
              all.numLaunches / repeats, repeats, model.getCpuTarget().name);
  std::printf("%-18s %8s %9s %6s %9s %7s %6s  %s\n", "kernel", "launches", "ms",
              "share", "us each", "GB/s", "tasks", "modules");
  for (const auto &[kernel, cost] : rows) {
    KernelDescription description = model.describeKernel(kernel);
    double seconds = cost.time.count();
    std::printf("%-18s %8ld %9.3f %5.1f%% %9.1f %7.1f %6ld  %s\n",
                description.name.c_str(), cost.numLaunches / repeats,
                1e3 * seconds / repeats, 100 * cost.time / whole,
                1e6 * seconds / static_cast<double>(cost.numLaunches),
                1e-9 * static_cast<double>(cost.numBytes) / seconds,
                cost.numTasks / cost.numLaunches, description.modules.c_str());
  }
}

/// Profiles that many further calls, unless `repeats` is 0.
static void run(const std::string &folder, const std::string &input,
                const std::string &output, const std::string &function,
                int repeats) {
  RunOptions options;
  options.function = function;
  Model model(Artifact::read(folder));
  TensorMap inputs = readSafetensors(input), outputs;
  for (Tensor &tensor : model.run(inputs, options))
    outputs.emplace("output" + std::to_string(outputs.size()),
                    std::move(tensor));
  if (!output.empty()) {
    DeferredInterrupt deferred;
    replaceFile(output, serializeSafetensors(outputs).view());
  }
  outputs.clear();
  if (repeats > 0)
    printProfile(model, inputs, options, repeats);
}

int main(int argc, char **argv) {
  constexpr option kOptions[] = {{"input", required_argument, nullptr, 'i'},
                                 {"output", required_argument, nullptr, 'o'},
                                 {"function", required_argument, nullptr, 'f'},
                                 {"profile", no_argument, nullptr, 'p'},
                                 {"repeat", required_argument, nullptr, 'r'},
                                 {"help", no_argument, nullptr, 'h'},
                                 {}};
  std::map<int, std::string> values;
  for (int key = 0;
       (key = getopt_long(argc, argv, "i:o:h", kOptions, nullptr)) != -1;)
    values[key] = optarg ? optarg : "";
  if (values.count('h') != 0) {
    std::cout << kUsage;
    return 0;
  }
  bool profiles = values.count('p') != 0;
  bool hasJob = profiles || (!values['o'].empty() && values.count('r') == 0);
  if (values.count('?') != 0 || values['i'].empty() || !hasJob ||
      optind != argc - 1) {
    std::cerr << kUsage;
    return 2;
  }

  try {
    values.try_emplace('r', "10");
    run(argv[optind], values['i'], values['o'], values['f'],
        profiles ? parseRepeats(values['r']) : 0);
    return 0;
  } catch (const std::exception &error) {
    std::cerr << "quant-run: error: " << error.what() << '\n';
    return 1;
  }
}
