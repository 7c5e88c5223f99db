"""Tell a file's format from its content. Imports no framework."""

import json
import re
import zipfile
from enum import Enum, auto
from pathlib import Path, PureWindowsPath

import h5py

from convtwin.backends.saved import MAX_CONFIG_BYTES, LoadError, check_expansion, explained


class Format(Enum):
    KERAS_ARCHIVE = auto()
    KERAS_HDF5 = auto()
    KERAS_JSON = auto()
    KERAS_SHARDS = auto()
    TORCH = auto()
    TORCHSCRIPT = auto()
    SAFETENSORS = auto()

    @property
    def is_keras(self) -> bool:
        return self.name.startswith("KERAS")


DAMAGED = "it is truncated or damaged; copy or download it again"
_EXPORT = "Use the Keras or PyTorch file that it was exported from."
_SAVED_MODEL = (
    "it is a TensorFlow SavedModel, which Keras 3 cannot open. "
    "Convert it with tf_keras.models.load_model(folder).save('model.h5')."
)
_STRANGERS = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the model. Run `git lfs pull`.",
    rb"(\.\./)*/?(\.git/)?annex/objects": "it is a git-annex pointer. Run `git annex get`.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--|meta|script)": (
        "it is a web page (HTML), not a model. Download the raw file, not the page that shows it."
    ),
    rb"....TFL3": f"it is a TFLite model. {_EXPORT}",
    rb"\x08\x01\x12": _SAVED_MODEL,
    rb"\x08[\x02-\x20][\x12\x1a\x22\x28\x3a]": f"it is an ONNX model. {_EXPORT}",
    rb"\x93NUMPY": "it is a NumPy array, not a model or its weights.",
    rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|.{257}ustar": "it is an archive. Unpack it first.",
}


def format_of(path: Path) -> Format:
    if path.is_dir():
        return _folder_format(path)
    if not path.is_file():
        raise LoadError(_why_absent(path))
    try:
        with path.open("rb") as file:
            head = file.read(512)
    except OSError as error:
        raise LoadError(f"{error.strerror}.") from error
    if not head:
        raise LoadError("it is empty. Copy or download it again.")
    with explained(DAMAGED):
        return _file_format(path, head)


def _why_absent(path: Path) -> str:
    if Path(f"{path}.index").exists():
        return "it is a TensorFlow checkpoint. Load it in tf_keras, and save the model as .h5."
    return "it is not a regular file." if path.exists() else "there is no such file."


def _folder_format(folder: Path) -> Format:
    if all((folder / name).is_file() for name in ("config.json", "model.weights.h5")):
        return Format.KERAS_ARCHIVE
    if any(folder.glob("saved_model.pb*")):
        raise LoadError(_SAVED_MODEL)
    raise LoadError("it is a directory. Name the model file in it.")


def _file_format(path: Path, head: bytes) -> Format:
    # Its first bytes are a length, which may spell any other format's signature.
    if head[4:10] == b'\0\0\0\0{"':
        return Format.SAFETENSORS
    if head.startswith(b"PK"):
        return _zip_format(path)
    if re.match(rb"\x80[\x02-\x05]", head):
        return Format.TORCH
    if head.startswith(b"\x89HDF") or h5py.is_hdf5(path):
        return Format.KERAS_HDF5
    for signature, cause in _STRANGERS.items():
        if re.match(signature, head, re.DOTALL):
            raise LoadError(cause)
    if head.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n").startswith((b"{", b"[", b'"')):
        return _json_format(path)
    raise LoadError("it is not a Keras (.keras, .h5, JSON), PyTorch or safetensors file.")


def _zip_format(path: Path) -> Format:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        check_expansion(sum(item.file_size for item in archive.infolist()), path.stat().st_size)
    # Windows's rules take both kinds of slash as separators, and know drives.
    for entry in map(PureWindowsPath, names):
        if entry.anchor or ".." in entry.parts:
            raise LoadError(f"its entry {entry.as_posix()!r} points outside the archive.")
    inner = {name.partition("/")[2] for name in names}
    if "config.json" in names:
        return Format.KERAS_ARCHIVE
    if "data.pkl" in inner:
        return Format.TORCHSCRIPT if "constants.pkl" in inner else Format.TORCH
    if names and all(name.endswith(".npy") for name in names):
        raise LoadError("it holds NumPy arrays (.npz), not a model or a checkpoint.")
    raise LoadError("it is a zip archive, but not a Keras or PyTorch file. Unpack it first.")


def _json_format(path: Path) -> Format:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise LoadError(f"it is JSON of more than the limit of {MAX_CONFIG_BYTES:,} bytes.")
    with explained("its JSON is truncated or damaged"):
        content = json.loads(path.read_bytes())
        if isinstance(content, str):  # json.dump(model.to_json(), file)
            content = json.loads(content)
    keys = content if isinstance(content, dict) else {}
    if "class_name" in keys:
        return Format.KERAS_JSON
    if "weight_map" in keys:
        if ".weights.h5" in str(keys["weight_map"]):
            return Format.KERAS_SHARDS
        raise LoadError("it is the index of a sharded checkpoint. Save the weights as one file.")
    if "modelTopology" in keys:
        raise LoadError(f"it is a TensorFlow.js model. {_EXPORT}")
    raise LoadError("it is JSON, but not a Keras architecture as model.to_json() writes it.")
