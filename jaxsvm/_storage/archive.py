"""The container: an uncompressed ZIP of `header.json` and `.npy` arrays, each under a checksum."""

import contextlib
import io
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from jaxsvm._storage.fields import Damaged, require

FilePath: TypeAlias = str | os.PathLike[str]

FORMAT, VERSION, HEADER = "jaxsvm", 1, "header.json"


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` only once it is whole."""
    target = Path(os.path.realpath(path))  # write through a link, as open() does
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write to {path}: it exists and is not a regular file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write to {path}: there is no folder {target.parent}.")
    # tempfile's files are private to their owner; this one follows the umask.
    draft = target.with_name(f".jaxsvm-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(OSError):  # no old file, or a file system without modes
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def write_archive(path: FilePath, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    import zipfile

    # ZIP's own index has no checksum, so the header lists the arrays.
    header = {"format": FORMAT, "version": VERSION, **header, "arrays": sorted(arrays)}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(HEADER), json.dumps(header, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), (1, 0), allow_pickle=False)


def read_archive(path: FilePath) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    import zipfile

    with open(os.fspath(path), "rb") as file:
        if file.read(4) != b"PK\x03\x04":
            raise ValueError(f"{path} is not a jaxsvm model: it was not written by jaxsvm.save, or it is truncated.")
        with _parsing():
            archive, size = zipfile.ZipFile(file), os.fstat(file.fileno()).st_size

        def member(name: str) -> bytes:
            # These two bound the memory that a file can claim by its own size.
            require(archive.getinfo(name).compress_type == zipfile.ZIP_STORED, f"{name} is compressed")
            require(sum(info.compress_size for info in archive.infolist()) <= size, "its parts overlap")
            return archive.read(name)

        with _parsing():
            header = json.loads(member(HEADER)) if HEADER in archive.namelist() else None
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError(f"{path} is not a jaxsvm model: it is an archive without jaxsvm's header.")
        version = header.get("version")
        require(type(version) is int and version >= 1, "it has no format version")
        if header["version"] > VERSION:
            raise ValueError(
                f"{path} has format version {version}, from a newer jaxsvm; this one reads versions up to "
                f"{VERSION}. Upgrade jaxsvm."
            )
        with _parsing():
            return header, {name: _parse_array(member(f"{name}.npy")) for name in header["arrays"]}


@contextlib.contextmanager
def _parsing() -> Iterator[None]:
    """On bad bytes the ZIP, JSON and NumPy parsers raise a dozen kinds of error between them."""
    try:
        yield
    except (Damaged, MemoryError):
        raise
    except Exception as error:
        raise Damaged(f"it is truncated or corrupt ({error})") from error


def _parse_array(data: bytes) -> np.ndarray:
    """Unlike `np.load`, this allocates what the file holds, not what it claims to hold."""
    stream = io.BytesIO(data)
    require(np.lib.format.read_magic(stream) == (1, 0), "an array has an unknown layout")
    shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
    require(dtype.kind in "biufUSMm" and not by_columns and min(shape, default=0) >= 0, "an array has an unknown type")
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape).astype(dtype.newbyteorder("="))
