"""Writes first inputs for each reader, and runs quant-fuzz on them."""

import argparse
import json
import os
import re
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-sanitize"


def list_programs():
    import torch

    sys.path.append(str(ROOT / "test/python"))
    from helpers import Attention, Function, mlp

    def mutate(x):
        y = x.clone()
        y[:, 0] = 1
        return y.add_(x), x.shape[0] // 2, None

    def cast(layer, x):
        with torch.autocast("cpu"), torch.no_grad():
            return layer(x)

    def resize(x):
        return torch.cat(x.split(2, 1)).reshape(-1, x.shape[0] * 2)[1:].max(0)[:]

    def place(x):
        return x.to(torch.float16) * 0.5 + torch.arange(4, device="cpu") + torch.tensor([1.0])

    layers = torch.nn.Sequential(torch.nn.Conv1d(3, 2, 2), torch.nn.BatchNorm1d(2)).eval()
    models = [(mlp(4, 3, 2), (3, 4)), (Attention(2), (3, 5, 2)), (layers, (2, 3, 4))]
    models += [(Function(each), (3, 4)) for each in (mutate, resize, place)]
    models.append((Function(cast, layer=torch.nn.Linear(4, 2)), (3, 4)))
    for model, shape in models:
        example = torch.ones(shape)
        sizes = torch.export.ShapesCollection()
        sizes[example] = {0: torch.export.Dim.AUTO}
        program = torch.export.export(model, (example,), dynamic_shapes=sizes)
        with TemporaryDirectory() as folder:
            torch.export.save(program, f"{folder}/m.pt2")
            yield zipfile.ZipFile(f"{folder}/m.pt2").read("m/models/model.json").decode()


def list_recipes():
    yield from (file.read_text() for file in ROOT.glob("docs/examples/*.toml"))
    for file in ROOT.glob("test/Recipe/*.test"):
        yield from re.split(r"^#--- .*\n", file.read_text(), flags=re.MULTILINE)[1:]


def list_manifests():
    manifest = json.loads((ROOT / "test/python/frozen/model.qdq/manifest.json").read_text())
    manifest["files"] = {"empty": "xxh3:2d06800538d394c2"}
    yield json.dumps(manifest)
    yield json.dumps(manifest | {"version": 2, "cuda": {"arch": 80, "devices": [0]}})


def list_tensors():
    first = {"dtype": "I8", "shape": [3], "data_offsets": [0, 3]}
    second = {"dtype": "F32", "shape": [2, 2], "data_offsets": [3, 19]}
    yield json.dumps({"a": first, "b": second, "__metadata__": {"format": "pt"}})


def list_attributes():
    text = "".join(file.read_text() for file in ROOT.glob("test/Dialect/QDQ/**/*.mlir"))
    yield from set(re.findall(r"#qdq\.(\w+(?:<(?:[^<>\n]|<[^<>\n]*>)*>)?)", text))
    yield from ("uint4", "NF4", "fp8_e4m3", "mxfp4")


READERS = {
    "program": list_programs,
    "recipe": list_recipes,
    "manifest": list_manifests,
    "tensors": list_tensors,
    "attribute": list_attributes,
}


def fuzz(reader, seconds):
    folder = BUILD / "fuzz" / reader
    # The MLIR library was built without the sanitizer, and so does not keep its marks.
    marks = {"ASAN_OPTIONS": "allow_user_poisoning=0:detect_container_overflow=0"}
    command = [BUILD / "bin/quant-fuzz", f"--{reader}", folder, f"-max_total_time={seconds}"]
    command += [f"-artifact_prefix={folder}-", "-timeout=10", "-rss_limit_mb=2048"]
    log = folder.with_suffix(".log")
    with log.open("w") as file:
        is_clean = subprocess.run(command, stderr=file, env=os.environ | marks).returncode == 0
    print(f"{reader}: {log.read_text(errors='replace').splitlines()[-1]}", flush=True)
    return is_clean


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz")
    parser.add_argument("--readers", nargs="+", choices=READERS, default=list(READERS))
    parser.add_argument("--seconds", type=int, default=600, help="for each reader")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    for reader in options.readers:
        folder = BUILD / "fuzz" / reader
        folder.mkdir(parents=True, exist_ok=True)
        for number, text in enumerate(READERS[reader]()):
            (folder / f"seed-{number}").write_text(text)
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda each: fuzz(each, options.seconds), options.readers))
    sys.exit(None if all(results) else f"a reader failed; its log is in {BUILD / 'fuzz'}")


if __name__ == "__main__":
    main()
