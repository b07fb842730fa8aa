//===- Pt2.cpp - Reading a .pt2, for Python -------------------------------===//

#include "qdq-c/Pt2.h"
#include "Run.h"

/// The graph, and its tensors by name.
static nb::tuple readPt2(const nb::bytes &path) {
  const char *name = path.c_str();
  QdqPt2 *pt2 = nullptr;
  check(withoutGIL([&] { return qdqPt2Read(name, &pt2); }));
  nb::capsule owner(pt2, [](void *pointer) noexcept {
    qdqPt2Destroy(static_cast<QdqPt2 *>(pointer));
  });
  QdqExportedProgram program = qdqPt2GetProgram(pt2);
  nb::dict tensors;
  for (size_t index = 0; index < program.numTensors; ++index)
    tensors[program.tensors[index].name] = share(program.tensors[index], owner);
  return nb::make_tuple(program.json, tensors);
}

void definePt2(nb::module_ &module) { module.def("read_pt2", readPt2); }
