qdq_tool(quant-opt quant-opt/quant-opt.cpp)
qdq_tool(quant-compile quant-compile/quant-compile.cpp)

add_executable(quant-run quant-run/quant-run.cpp)
target_link_libraries(quant-run PRIVATE QDQRuntime)

add_library(QDQPlugin MODULE plugin/Plugin.cpp)
target_link_libraries(QDQPlugin PRIVATE QDQCompiler)
target_compile_definitions(QDQPlugin PRIVATE QDQ_VERSION="${PROJECT_VERSION}")

if(QDQ_ENABLE_TORCH)
  # Not find_package(Torch): a CUDA build of PyTorch makes that ask for a toolkit.
  qdq_python_package_dir(torch_dir torch)
  add_library(QDQTorchArchive STATIC quant-import/Archive.cpp)
  target_compile_features(QDQTorchArchive PRIVATE cxx_std_20)
  target_include_directories(QDQTorchArchive SYSTEM PRIVATE ${torch_dir}/include)
  target_link_libraries(QDQTorchArchive PRIVATE QDQRuntime ZLIB::ZLIB
    ${torch_dir}/lib/libtorch_cpu.so ${torch_dir}/lib/libc10.so)

  qdq_tool(quant-import quant-import/quant-import.cpp quant-import/ReadPt2.cpp)
  target_link_libraries(quant-import PRIVATE QDQTorchArchive)
  set_target_properties(quant-import PROPERTIES INSTALL_RPATH ${torch_dir}/lib)
endif()
