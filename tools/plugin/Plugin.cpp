//===- Plugin.cpp - QDQ inside the stock mlir-opt -------------------------===//

#include "qdq/Compiler/Registration.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "QDQ", QDQ_VERSION,
          [](DialectRegistry *registry) { qdq::registerDialects(*registry); }};
}

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "QDQ", QDQ_VERSION, qdq::registerPasses};
}
