qdq_tool(quant-opt quant-opt/quant-opt.cpp)
qdq_tool(quant-compile quant-compile/quant-compile.cpp)

add_subdirectory(quant-run)

add_library(QDQPlugin MODULE plugin/Plugin.cpp)
target_link_libraries(QDQPlugin PRIVATE QDQCompiler)
target_compile_definitions(QDQPlugin PRIVATE QDQ_VERSION="${PROJECT_VERSION}")

qdq_tool(quant-import quant-import/quant-import.cpp)
if(QDQ_ENABLE_TORCH AND NOT QDQ_WHEEL)
  # Where it finds LibTorch. As a RUNPATH, this comes after LD_LIBRARY_PATH.
  qdq_python_package_dir(torch_dir torch)
  set_target_properties(quant-import PROPERTIES
    BUILD_RPATH ${torch_dir}/lib INSTALL_RPATH ${torch_dir}/lib)
  target_link_options(quant-import PRIVATE LINKER:--enable-new-dtags)
endif()
