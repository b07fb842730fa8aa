qdq_library(QDQConversion
  AtenToLinalg/Aggregates.cpp
  AtenToLinalg/AtenToLinalg.cpp
  AtenToLinalg/Creation.cpp
  AtenToLinalg/Distances.cpp
  AtenToLinalg/Division.cpp
  AtenToLinalg/Fallback.cpp
  AtenToLinalg/Functions.cpp
  AtenToLinalg/Indexing.cpp
  AtenToLinalg/Loops.cpp
  AtenToLinalg/Lowering.cpp
  AtenToLinalg/Moments.cpp
  AtenToLinalg/Pointwise.cpp
  AtenToLinalg/Rearrangements.cpp
  AtenToLinalg/Reductions.cpp
  AtenToLinalg/Resampling.cpp
  AtenToLinalg/Scans.cpp
  AtenToLinalg/Scatters.cpp
  AtenToLinalg/Sorting.cpp
  AtenToLinalg/Unsigned.cpp
  AtenToLinalg/Views.cpp
  AtenToLinalg/Windows.cpp
  LowerToLinalg.cpp
  QDQToLinalg/QDQToLinalg.cpp
  QDQToLinalg/Statistics.cpp
  LINK QDQInterfaces QDQUtils)
# It has helpers of its own by the names of those in Loops.h.
set_source_files_properties(AtenToLinalg/Reductions.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
