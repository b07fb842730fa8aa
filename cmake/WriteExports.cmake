# Writes two linker scripts: Needed.ld pulls in each C++ symbol that the OBJECTS
# use, and Exports.map exports those and the C API.
execute_process(COMMAND ${NM} --undefined-only ${OBJECTS}
  OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "_Z[^\n]*(4llvm|4mlir|5qdqrt)[^\n]*" symbols "${listing}")
list(REMOVE_DUPLICATES symbols)
list(JOIN symbols "\n" needed)
list(JOIN symbols ";\n" exported)
file(WRITE Needed.ld "EXTERN(${needed})\n")
file(WRITE Exports.map "{\nglobal:\nqdq*;\n${exported};\nlocal: *;\n};\n")
