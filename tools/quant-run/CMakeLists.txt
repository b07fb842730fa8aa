add_executable(quant-run quant-run.cpp)
target_link_libraries(quant-run PRIVATE QDQRuntime)
