#!/usr/bin/env bash
# Installs a wheel or a URL beside a PyTorch, in a new environment outside the checkout, and
# uses it there.
set -euo pipefail
if (($# < 1 || $# > 3)); then
  echo "usage: $0 WHEEL_OR_URL [PYTHON_VERSION [TORCH_VERSION]]; by default 3.12 and 2.11" >&2
  exit 2
fi
here=$(realpath "$(dirname "$0")")
package=$1 python=${2:-3.12} torch=${3:-2.11}
[[ $package == *://* ]] || package=file://$(realpath "$package")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp -r "$here/../../docs/examples" "$here/use.py" "$folder"
cd "$folder"
unset PYTHONPATH

fail() {
  echo "error: $1" >&2
  exit 1
}

# pyenv runs a version only if it is asked to.
PYENV_VERSION=$python "python$python" -m venv environment || fail "this needs python$python"
environment/bin/pip install --quiet uv
environment/bin/uv pip install --quiet --python environment/bin/python "torch==$torch.*"

site=environment/lib/python$python/site-packages
list_torch() { find "$site"/torch{,-*.dist-info} -type f ! -name '*.pyc' -printf '%p %s %T@\n' | sort; }
list_torch >files.txt
environment/bin/pip freeze >packages.txt
environment/bin/pip install --quiet "$package"
list_torch | cmp -s files.txt - || fail "installing changed PyTorch's files"
if grep -vxFf <(environment/bin/pip freeze) packages.txt; then
  fail "installing replaced these packages"
fi

test -f "$site/qdq/py.typed" -a -f "$site/qdq/_native.pyi" || fail "the type stubs are missing"
if ldd "$site"/qdq/_native*.so | grep -E 'LLVM|MLIR'; then
  fail "the extension needs these libraries"
fi
shopt -s nullglob
for library in "$site"/{qdq_mlir.libs,qdq/lib}/lib*; do
  # auditwheel adds a hash to the name.
  name=$(basename "$library" | sed -E 's/^lib//; s/(-[0-9a-f]{8})?\.so.*//')
  [[ $name == QDQBundle || -s $(echo "$site"/qdq_mlir-*.dist-info)/licenses/$name.txt ]] ||
    fail "$library has no licence notice"
done
environment/bin/uv pip install --quiet --python environment/bin/python 'transformers>=5,<6'

# No compiler, linker or MLIR is within reach from here on.
use() { PATH=$folder/environment/bin QDQ_CACHE_DIR=$folder/kernels "$@"; }
use python use.py
use python examples/distilbert.py
echo "$1 works with Python $python and PyTorch $torch"
