import os
from pathlib import Path

import lit.formats

root, build, llvm = Path(__file__).parent, Path(config.build_dir), Path(config.llvm_tools_dir)

config.name = "QDQ"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "python"]
config.test_source_root = str(root)
config.test_exec_root = str(build / "test")
tool_folders = [build / "bin", llvm, llvm.parent / "libexec/llvm", os.environ["PATH"]]
config.environment["PATH"] = os.pathsep.join(map(str, tool_folders))
config.environment["QDQ_CUDA_DRIVER"] = str(build / "lib/libQDQCudaSim.so")

TO_LLVM = [
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries",
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--arith-expand",
    "--convert-math-to-libm",
    "--convert-scf-to-cf",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]
runner_library = Path(config.llvm_library_dir) / "libmlir_runner_utils.so"
config.recursiveExpansionLimit = 2
config.substitutions += [
    # Plain loops, through nothing but upstream's tools.
    (
        "%run_upstream",
        f"mlir-opt {' '.join(TO_LLVM)} | "
        f"mlir-runner --entry-point-result=void --shared-libs={runner_library}",
    ),
    # Compiles a model without inputs from standard input, and prints its outputs.
    (
        "%run_model",
        "quant-compile - -o %t.qdq && %tensors write %t.in && "
        "quant-run %t.qdq --input %t.in --output %t.out && %tensors print %t.out",
    ),
    # Recipes that state each preset's formats, for tests of exact arithmetic.
    ("%stated", str(root / "Inputs/stated")),
    ("%tensors", f"{config.python} {root / 'Inputs/tensors.py'}"),
    ("%plugin", str(build / "lib/libQDQPlugin.so")),
    ("%cmake", config.cmake),
    ("%compilers", f"-DCMAKE_C_COMPILER={config.cc} -DCMAKE_CXX_COMPILER={config.cxx}"),
    ("%cxx", config.cxx),
    ("%build", str(build)),
    ("%source", str(root.parent)),
    ("%python", config.python),
]

host_flags = Path("/proc/cpuinfo").read_text().split()
for target, flag in {"avx2": "avx2", "avx512vnni": "avx512_vnni"}.items():
    if flag in host_flags:
        config.available_features.add(target)

if config.sanitize:
    # The MLIR library was built without the sanitizer, and so does not keep its marks.
    config.environment["ASAN_OPTIONS"] = "allow_user_poisoning=0:detect_container_overflow=0"
else:
    config.available_features.add("plugin")
