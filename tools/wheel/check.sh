#!/usr/bin/env bash
# Installs a wheel or a URL into a new environment outside the checkout, and uses it there.
set -euo pipefail
examples=$(realpath "$(dirname "$0")/../../docs/examples")
package=$1
[[ $package == *://* ]] || package=file://$(realpath "$package")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp -r "$examples" "$folder"
cd "$folder"

python3 -m venv environment
environment/bin/pip install --quiet "$package" transformers
package_folder=$(echo environment/lib/python*/site-packages/qdq)
test -f "$package_folder/py.typed" -a -f "$package_folder/_native.pyi"
if ldd "$package_folder"/_native*.so | grep -E 'LLVM|MLIR'; then
  exit 1
fi

# No compiler, linker or MLIR is within reach from here on.
use() { PATH=$folder/environment/bin "$@"; }
use python examples/distilbert.py
use python -c "
import safetensors.torch, torch
model, x = torch.nn.Linear(8, 4), torch.randn(2, 8)
torch.export.save(torch.export.export(model, (x,)), 'model.pt2')
safetensors.torch.save_file({'input': x}, 'in.safetensors')
torch.testing.assert_close(torch.compile(model, backend='qdq')(x), model(x), atol=0.05, rtol=0)"
use quant-import model.pt2 -o model.mlir
use quant-opt model.mlir --qdq-insert-fake-quant=recipe=w8a8 -o fake.mlir
use quant-compile fake.mlir --calibration in.safetensors -o model.qdq
use quant-run model.qdq --input in.safetensors --output out.safetensors
use qdq check model.pt2
echo "$1 works"
