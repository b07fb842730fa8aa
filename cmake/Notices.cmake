# The licence notices of all that the wheel bundles or links statically. They are those
# of the Debian packages that the build used, so they fit the versions in the wheel.

option(QDQ_REQUIRE_NOTICES "Fail if a notice is missing, as a wheel for others must" OFF)
set(notices ${PROJECT_BINARY_DIR}/licenses)
file(REMOVE_RECURSE ${notices})
file(WRITE ${notices}/README.txt
  "This wheel holds code of these projects. Each has its notice in this folder, and a\n"
  "licence that a notice finds in /usr/share/common-licenses is in common-licenses.\n"
  "`apt-get source PACKAGE=VERSION` fetches the source of a Debian package.\n\n")
install(DIRECTORY ${notices} DESTINATION ${SKBUILD_METADATA_DIR})

function(qdq_add_notice name notice origin)
  file(COPY_FILE ${notice} ${notices}/${name}.txt)
  file(APPEND ${notices}/README.txt "${name}: ${origin}\n")
  file(READ ${notice} text)
  string(REGEX MATCHALL "/usr/share/common-licenses/[-A-Za-z]+([.0-9]*[0-9])?" cited "${text}")
  foreach(licence IN LISTS cited)
    if(EXISTS ${licence})
      file(COPY ${licence} DESTINATION ${notices}/common-licenses FOLLOW_SYMLINK_CHAIN)
    endif()
  endforeach()
endfunction()

# qdq_notice(<name> <any file that was installed with the project>)
function(qdq_notice name member)
  if(DEFINED ENV{QDQ_NOTICES} AND EXISTS "$ENV{QDQ_NOTICES}/${name}.txt")
    qdq_add_notice(${name} "$ENV{QDQ_NOTICES}/${name}.txt" "not from Debian")
    return()
  endif()
  file(REAL_PATH ${member} member)
  execute_process(COMMAND dpkg-query --search ${member} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(package AND EXISTS /usr/share/doc/${package}/copyright)
    execute_process(COMMAND dpkg-query --show
      [[--showformat=${source:Package}=${source:Version}\n]] ${package} OUTPUT_VARIABLE source)
    string(REGEX MATCH "^[^\n]+" source "${source}")
    qdq_add_notice(${name} /usr/share/doc/${package}/copyright "Debian's ${source}")
  elseif(QDQ_REQUIRE_NOTICES)
    message(FATAL_ERROR "No Debian package has the licence notice for ${member}. Save it \
as ${name}.txt in a folder, and set the environment variable QDQ_NOTICES to that folder.")
  endif()
endfunction()

# qdq_notice_of_library(<name> <imported target>)
function(qdq_notice_of_library name target)
  get_target_property(library ${target} LOCATION)
  qdq_notice(${name} ${library})
endfunction()

qdq_notice_of_library(llvm LLVMSupport)
qdq_notice_of_library(mlir MLIRIR)
qdq_notice_of_library(lld lldELF)
qdq_notice_of_library(zstd zstd::libzstd_shared)
qdq_notice_of_library(yaml-cpp ${YAML_CPP_LIBRARIES})
qdq_notice(gomp ${openmp})
qdq_notice(nlohmann-json ${nlohmann_json_CONFIG})
qdq_notice(tomlplusplus ${tomlplusplus_CONFIG})
qdq_notice(xxhash ${XXHASH_INCLUDE_DIR}/xxhash.h)

# Debian's notice for LLVM leaves this one out.
file(READ ${LLVM_INCLUDE_DIR}/llvm/Support/ConvertUTF.h header)
string(REGEX MATCH "Copyright[^\n]*Unicode, Inc.*of the copyright holder\\.\n" text "${header}")
file(WRITE ${PROJECT_BINARY_DIR}/Unicode.txt "${text}")
qdq_add_notice(unicode ${PROJECT_BINARY_DIR}/Unicode.txt "LLVM's ConvertUTF")

qdq_python_package_dir(nanobind_dir nanobind)
file(GLOB notice ${nanobind_dir}-*.dist-info/licenses/LICENSE)
if(notice)
  qdq_add_notice(nanobind ${notice} "the Python package")
else()
  qdq_notice(nanobind ${nanobind_dir}/__init__.py)
endif()
