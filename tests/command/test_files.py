"""Input files as their real writers make them, and as they go wrong."""

import gzip
import io
import json
import os
import pickle
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from command import assert_layer, gmm, refusal, succeed, values
from safetensors.numpy import save, save_file

X, W = values(6, 10), values(10, 7)
EXPERTS = values(12, 10, 7)
EXPERT_FLAGS = "--x x.npy --rows 1,0,1,0,1,0,0,1,0,1,0,1 --weight"
EXPERT_ROWS = [1, 0, 1, 0, 1, 0, 0, 1, 0, 1, 0, 1]


@pytest.fixture(autouse=True)
def x_file(in_scratch_folder):
    np.save("x.npy", X)


def written(write, *args, **options):
    buffer = io.BytesIO()
    write(buffer, *args, **options)
    return buffer.getvalue()


def npy(header, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


def safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(begin, end, shape=(2,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def zipped(buffer, name):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, pickle.dumps({}))


@pytest.mark.parametrize(
    ("dtype", "order", "version"),
    [
        ("<f8", "C", (1, 0)),
        (">f8", "F", (2, 0)),
        ("<f4", "F", (3, 0)),
        (">f4", "C", (1, 0)),
        (">f2", "F", (1, 0)),
        (ml_dtypes.bfloat16, "C", (1, 0)),
        (ml_dtypes.bfloat16, "F", (2, 0)),
    ],
)
def test_npy_as_numpy_writes_it(dtype, order, version):
    arrays = {"x": values(2, 3, 10), "w": values(2, 7, 10), "b": values(2, 7)}
    arrays = {name: array.astype(dtype, order=order) for name, array in arrays.items()}
    for name, array in arrays.items():
        Path(name).write_bytes(written(np.lib.format.write_array, array, version))
    y = gmm("--x x --weight w --bias b --rows 4,2")
    assert y.itemsize == min(arrays["w"].itemsize, 4)
    assert_layer(y, arrays["x"], arrays["w"].transpose(0, 2, 1), [4, 2], arrays["b"])


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': u'<f4', 'fortran_order': False, 'shape': (10L, 7L), }  \n",
        '{"shape":(10,7),"fortran_order":False,"descr":"<f4"}\n',
    ],
)
def test_npy_from_python_2_and_other_languages(header):
    Path("w.npy").write_bytes(npy(header, W.tobytes()))
    assert_layer(gmm("--x x.npy --weight w.npy"), X, [W])


def test_safetensors_with_metadata_other_types_and_unaligned_data():
    header = {
        "__metadata__": {"format": "pt", "note": "\0"},
        "w\u00e9[0]": entry(3, 283, W.shape),
        "mask": entry(0, 1, [1] * 12, "BOOL"),
        "empty": entry(1, 1, [0, 5]),
        "scale": entry(1, 3, [4], "A_TYPE_YET_TO_COME"),
    }
    Path("f").write_bytes(safetensors(header, b"abc" + W.tobytes()))
    assert_layer(gmm("--x x.npy --weight f:w\u00e9[0]"), X, [W])
    assert '"mask" has type BOOL' in refusal("--x x.npy --weight f:mask")


def test_colons_in_paths_and_names():
    os.mkdir("run:1")
    save_file({"dense/kernel:0": W}, "run:1/at 12:00")
    for name in ("run:1/at 12:00", "run:1/at 12:00:dense/kernel:0", "run:1/at 12:00:*:0"):
        assert_layer(gmm("--x x.npy --weight", name), X, [W])
    assert "cannot open run:1/gone: No such" in refusal("--x x.npy --weight run:1/gone:w")


@pytest.fixture
def model():
    """A sharded model, laid out as in the Hugging Face cache."""
    snapshot = Path("models--a--b/snapshots/0123abc")
    for folder in (snapshot, Path("models--a--b/blobs"), Path("models--a--b/refs")):
        folder.mkdir(parents=True)
    Path("models--a--b/refs/main").write_text(snapshot.name)
    shards = [f"model-0000{i}-of-00003.safetensors" for i in (1, 2, 3)]
    weight_map = {f"model.experts.{g}.down.weight": shards[g % 2] for g in range(12)}
    files = {
        shard: save({name: w for name, w in zip(weight_map, EXPERTS) if weight_map[name] == shard})
        for shard in shards[:2]
    }
    index = {"metadata": {"total_size": 1}, "weight_map": {**weight_map, "head": shards[2]}}
    files["model.safetensors.index.json"] = json.dumps(index, indent=2).encode()
    for blob, (name, content) in enumerate(files.items()):
        Path(f"models--a--b/blobs/{blob}").write_bytes(content)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    return snapshot


def test_a_sharded_model_by_index_or_folder_needs_only_the_shards_in_use(model):
    for path in (model / "model.safetensors.index.json", model, f"{model}/", "models--a--b"):
        assert_layer(gmm(f"{EXPERT_FLAGS} {path}:*.down.weight"), X, EXPERTS, EXPERT_ROWS)
    assert "00003.safetensors: No such file" in refusal(f"--x x.npy --weight {model}:head")


def test_an_index_saved_on_windows(model):
    index = model / "model.safetensors.index.json"
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b"\n", b"\r\n"))
    assert_layer(gmm(f"{EXPERT_FLAGS} {model}:*.weight"), X, EXPERTS, EXPERT_ROWS)


def test_faults_of_shards(model):
    flags = f"{EXPERT_FLAGS} {model}:*.weight"
    Path("models--a--b/blobs/1").write_bytes(save({"other": W}))
    assert 'does not hold "model.experts.1.down.weight"' in refusal(flags)
    Path("models--a--b/blobs/1").unlink()
    assert "is a link to ../../blobs/1, which is missing" in refusal(flags)
    (model / "model.safetensors.index.json").unlink()
    assert "holds 2 files like *.safetensors" in refusal(flags)


def test_a_glob_on_one_shard_warns(model):
    shard = model / "model-00001-of-00003.safetensors"
    assert "one shard" in succeed(f"gmm -n 1 --x x.npy --weight {shard}:*.4.* -o y").stderr


@pytest.mark.parametrize("pattern", ["experts.7.down", "model.expert.7.dwon.weight", "*.7.up.*"])
def test_a_name_that_matches_nothing_gets_suggestions(model, pattern):
    message = refusal(f"--x x.npy --weight {model}:{pattern}")
    assert 'the nearest: "model.experts.7.down.weight"' in message


def test_what_is_not_a_file():
    os.mkfifo("pipe")
    assert "not a regular file" in refusal("--x pipe --weight x.npy")
    assert "a glob picks tensors within one file" in refusal("--x x.npy --weight w*.npy")
    assert "folder with no safetensors" in refusal("--x x.npy --weight .")
    Path("pytorch_model.bin").write_bytes(written(zipped, "archive/data.pkl"))
    assert "PyTorch checkpoint" in refusal("--x x.npy --weight .")


GOOD_NPY = written(np.save, W)
GOOD = save({"w": W})
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
BAD_FILES = [
    (b"", "is empty"),
    (LFS, "Git LFS pointer"),
    (b"\xef\xbb\xbf" + LFS.replace(b"\n", b"\r\n"), "Git LFS pointer"),
    (b"\n<!DOCTYPE html><html>401</html>", "HTML"),
    (b"Entry not found", "is text"),
    (b'{"error": "Invalid username or password."}', "no weight_map"),
    (b'{"weight_map": {"w": "a', "truncated or invalid JSON"),
    (b'{"weight_map": {"w": "../x.npy"}}', "not mapped to a file in its folder"),
    (b"GGUF\3\0\0\0" + bytes(64), "GGUF"),
    (bytes(300), "starts with zeros"),
    (gzip.compress(GOOD), "gzip"),
    (written(np.savez, w=W), ".npz"),
    (written(zipped, "model/data.pkl"), "pickle in a zip"),
    *[(pickle.dumps(W, protocol), "pickle") for protocol in (0, 2, 5)],
    (written(np.save, np.array([{}], object)), "pickle"),
    (written(np.save, np.zeros(3, [("a", "f4")])), "structured"),
    (written(np.save, W.astype(np.int64)), "has type int64"),
    (written(np.save, W.astype(np.complex64)), "has type complex64"),
    (written(np.save, np.zeros([1] * 9)), "9 dimensions"),
    (GOOD_NPY[:9], "truncated"),
    (GOOD_NPY[:40], "truncated"),
    (GOOD_NPY[:-1], "truncated: float32 of shape [10, 7] takes 280 bytes, and it has 279"),
    (GOOD_NPY + b"\n", "inconsistent"),
    (GOOD_NPY * 2, "several arrays"),
    (GOOD_NPY.replace(b"\1\0", b"\4\0", 1), "version 4"),
    (GOOD_NPY.replace(b"(10, 7)", b"(-1, 7)"), "not a tuple of whole numbers"),
    (npy(f"{{'descr':'<f4','fortran_order':False,'shape':({2**32},{2**32})}}"), "beyond 2^48"),
    (GOOD[:5], "truncated"),
    (GOOD[:20], "truncated"),
    (GOOD[:-1], "truncated: its tensors take 280 bytes, and it has 279"),
    (GOOD + b"\n", "1 byte after its last tensor"),
    (struct.pack("<Q", 2**31) + b"{}", "the limit is 100000000"),
    (struct.pack("<Q", 2**63) + GOOD[8:], "first bytes are damaged"),
    (safetensors({}), "holds no tensors"),
    (safetensors(b'{"w": nonsense}'), "not valid JSON"),
    (safetensors(b'{"w":' + b"[" * 100000), "not valid JSON"),
    (safetensors(b'{"w": {}, "w": {}}'), "duplicate"),
    (safetensors({"w": {"dtype": "F32"}}), "lacks a dtype, a shape or"),
    (safetensors({"a": entry(0, 8), "b": entry(4, 12)}, bytes(12)), '"a" and "b" overlap'),
    (safetensors({"a": entry(0, 8), "b": entry(12, 20)}, bytes(20)), "gap"),
    (safetensors({"w": entry(0, 12)}, bytes(12)), "takes 8 bytes, but its data_offsets span 12"),
    (safetensors({"w": entry(8, 0)}, bytes(8)), "rising order"),
    (safetensors({"w": entry(0, 0, [2**62, 4])}), "beyond 2^48"),
    (safetensors({"w": entry(0, 2, dtype="F8_E4M3")}, bytes(2)), "has type F8_E4M3"),
    (safetensors({"\x1b[2J\n": entry(0, 4)}), '"?[2J?"'),
]


@pytest.mark.parametrize(("content", "cause"), BAD_FILES, ids=[cause for _, cause in BAD_FILES])
def test_a_bad_file_gets_its_cause(content, cause):
    Path("w.safetensors").write_bytes(content)
    assert cause in refusal("--x x.npy --weight w.safetensors")


@pytest.mark.parametrize("length", [0x280, ord("{"), 0x8B1F, ord("<") + 256])
def test_a_header_length_that_spells_another_format(length):
    header = json.dumps({"w": entry(0, 280, W.shape)}).encode().ljust(length)
    Path("f").write_bytes(safetensors(header, W.tobytes()))
    assert_layer(gmm("--x x.npy --weight f"), X, [W])


def test_a_tensor_past_4_gib():
    far = 5 << 30
    header = safetensors({"huge": entry(0, far, [far], "U8"), "w": entry(far, far + 280, W.shape)})
    with open("f", "wb") as sparse:
        sparse.write(header)
        sparse.seek(len(header) + far)
        sparse.write(W.tobytes())
    assert_layer(gmm("--x x.npy --weight f:w"), X, [W])
    os.remove("f")
