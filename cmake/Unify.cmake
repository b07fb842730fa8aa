# qdq_unify(<target>)
# Each unit pays for upstream's headers again, in the compiler and in clang-tidy.
function(qdq_unify target)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${QDQ_UNITY}
    UNITY_BUILD_BATCH_SIZE 0
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
endfunction()
