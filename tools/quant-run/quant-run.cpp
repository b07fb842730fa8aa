//===- quant-run.cpp - Runs an artifact on a tensor file ------------------===//

#include "qdq/Runtime/Model.h"

#include <iostream>

#include <getopt.h>

using namespace qdqrt;

static constexpr char kUsage[] =
    "usage: quant-run ARTIFACT --input IN.safetensors --output "
    "OUT.safetensors\n"
    "\n"
    "Inputs are named as in `forward`, and outputs output0, output1, and so "
    "on.\n"
    "QDQ_NUM_THREADS sets the threads, and QDQ_CPU caps the instruction set.\n"
    "QDQ_CUDA_DRIVER names another CUDA driver than the system's.\n";

static void run(const std::string &folder, const std::string &input,
                const std::string &output) {
  Model model(Artifact::read(folder));
  TensorMap outputs;
  for (Tensor &tensor : model.run(readSafetensors(input)))
    outputs.emplace("output" + std::to_string(outputs.size()),
                    std::move(tensor));
  replaceFile(output, serializeSafetensors(outputs).view());
}

int main(int argc, char **argv) {
  constexpr option kOptions[] = {{"input", required_argument, nullptr, 'i'},
                                 {"output", required_argument, nullptr, 'o'},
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
  if (values.count('?') != 0 || values['i'].empty() || values['o'].empty() ||
      optind != argc - 1) {
    std::cerr << kUsage;
    return 2;
  }

  try {
    run(argv[optind], values['i'], values['o']);
    return 0;
  } catch (const std::exception &error) {
    std::cerr << "quant-run: error: " << error.what() << '\n';
    return 1;
  }
}
