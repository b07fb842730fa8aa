//===- Allowance.h - How far a file may unpack ------------------*- C++ -*-===//

#ifndef QDQ_IMPORT_ALLOWANCE_H
#define QDQ_IMPORT_ALLOWANCE_H

#include "qdq/Runtime/Error.h"

namespace mlir::qdq {

/// The memory that a `.pt2` may take. Compression, and strides of 0, let a
/// small file ask for any amount.
class Allowance {
public:
  explicit Allowance(size_t fileSize, size_t spare = 256'000'000)
      : total(100 * fileSize + spare), left(total) {}

  /// Throws once it is used up.
  void spend(size_t numBytes, const std::string &what) {
    if (numBytes > left)
      qdqrt::fail("with ", what, " it unpacks to more than ", total,
                  " bytes, the limit for a file of its size");
    left -= numBytes;
  }

private:
  size_t total, left;
};

} // namespace mlir::qdq

#endif // QDQ_IMPORT_ALLOWANCE_H
