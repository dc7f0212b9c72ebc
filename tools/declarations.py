"""Writes the declarations that repeat the core's header and the binding's source. setup.py runs it.

    build/cython/fastio_h.pxd   csrc/fastio*.h, for Cython
    fastio/_core/status.py      the header's fio_status, for Python
    fastio/_core/exports.py     the module of each class and function of the binding
    fastio/_core/NAME.pyi       what Python sees of NAME.pyx and NAME.pxd, for mypy

It reads them as text, so it does not depend on Cython's version. A mistake here can't pass in
silence: the C compiler checks the first, and tests/project/test_binding.py the others.
"""

import re
from itertools import chain
from pathlib import Path

HEADERS = sorted(Path("csrc").glob("fastio*.h"))
BINDING = Path("fastio/_core")
GENERATED = Path("build/cython")
NOTICE = "# Written by tools/declarations.py. Do not edit."

# ---- The header. It may hold constants, enums, structs and prototypes.

STATEMENT = re.compile(r"\s*([^;{}]*?)\s*(?:\{([^{}]*)\}\s*(\w*))?;")


def statements_of(header: str) -> list[tuple[str, str, str]]:
    """Each statement's start, what is between its braces, and the name after them."""
    text = re.sub(r"/\* private \*/.*?}", "}", header, flags=re.DOTALL)
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    text = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
    text = re.sub(r"union \{([^;]*;)[^}]*\};", r"\1", text)  # Its first member stands for it.
    if unknown := STATEMENT.sub("", text).strip():
        raise ValueError(f"a header has what can't be declared to Cython: {unknown[:200]}")
    return STATEMENT.findall(text)


def in_cython(declaration: str) -> str:
    declaration = " ".join(declaration.split())
    declaration = re.sub(r"\b(struct|extern) |(?<=\*)const |(?<=\()void(?=\))", "", declaration)
    return re.sub(r"\bbool\b", "bint", declaration)


def members(line: str) -> list[str]:
    """A declaration for each name, since Cython warns of `double scale[2], ratio[2]`."""
    first, *others = re.split(r", (?![^(]*\))", in_cython(line))
    kind = first.rpartition(" ")[0]
    declarations = [first, *(f"{kind} {other}" for other in others)]
    return [re.sub(r"\bfrom$", 'from_ "from"', declaration) for declaration in declarations]


def enumerators(body: str) -> list[str]:
    return [item.split()[0] for item in body.split(",") if item.strip()]


def pxd_of(path: Path) -> list[str]:
    header = path.read_text()
    statements = statements_of(header)
    lines = [f"enum: {name}" for name in re.findall(r"^#define (\w+) ", header, re.MULTILINE)]
    # A struct may point to one that comes after it.
    lines += [
        f"ctypedef struct {name}" for start, _, name in statements if "struct" in start and name
    ]
    for start, body, name in statements:
        if start.startswith(("typedef enum", "enum")):
            lines.append(f"ctypedef enum {name}:" if name else "enum:")
            lines += [f"    {item}" for item in enumerators(body)]
        elif start.startswith("typedef struct") and body:
            lines.append(f"ctypedef struct {name}:")
            lines += [f"    {member}" for line in body.split(";")[:-1] for member in members(line)]
        elif start.startswith("typedef struct"):
            lines.append(f"ctypedef struct {start.split()[-1]}")
        else:
            lines.append(re.sub(r"^typedef", "ctypedef", in_cython(start)))
    return [f'cdef extern from "{path.name}" nogil:', *(f"    {line}" for line in lines)]


def status_of(header: str) -> list[str]:
    [body] = [body for _, body, name in statements_of(header) if name == "fio_status"]
    if "=" in body:
        raise ValueError("fio_status must count up from 0")
    names = [name.removeprefix("FIO_") for name in enumerators(body)]
    return [f"{name} = {number}" for number, name in enumerate(names)]


# ---- The binding. Its annotations may use the names below, and the classes of all its modules.

STUB_IMPORTS = """\
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from fastio._base.layouts import Field, Hidden, Layout, Name, Selection
""".splitlines()
PYTHON_TYPES = {
    r"u?int\d*(_t)?|size_t|Py_ssize_t|unsigned": "int",
    "bint": "bool",
    "double": "float",
    "object": "Any",
    "cnp.ndarray": "NDArray[Any]",
    "cnp.dtype": "np.dtype[Any]",
}
VISIBLE = re.compile(
    r"""^cdef\ class\ (?P<cls>\w+)(?P<base>\(\w+\))?:
    | ^\ {4}cdef\ (?:public|readonly)\ (?P<kind>\S+)\ (?P<attributes>\w+(?:,\ \w+)*)
        (?:\ +\#\ type:\ (?P<precise>[^\#\n]+))?
    | ^(?P<indent>\ {4})?(?P<property>@property\s+)?
        (?:def|cpdef(?:\ (?P<result>\S+))?)\ (?P<name>\w+)
        \((?P<arguments>[^#]*?)\)(?P<returns>\ ->\ [^:]+)?(?:\ except[^:]+)?:$
    | ^(?P<constant>[A-Z_]+:\ .+?)\ =
    """,
    re.MULTILINE | re.VERBOSE,
)
TYPED_ARGUMENT = re.compile(r"(?<![^,])\s*([\w.]+) (\w+)(?: not None)?(=None)?(?=[=,]|$)")
UNSEEN = ("__dealloc__", "__getbuffer__")  # Cython's names for slots


def in_python(kind: str) -> str:
    matches = (name for pattern, name in PYTHON_TYPES.items() if re.fullmatch(pattern, kind))
    return next(matches, kind)


def annotated(argument: re.Match[str]) -> str:
    kind, name, optional = argument.groups()
    return f" {name}: {in_python(kind)}{' | None = None' if optional else ''}"


def signature(found: re.Match[str]) -> str:
    name, returns = found["name"], found["returns"] or ""
    if found[0].lstrip().startswith("cpdef"):  # It can't have an annotation for its result.
        returns = f" -> {in_python(found['result'] or 'object')}"
    if name in ("__cinit__", "__init__"):
        name, returns = "__init__", " -> None"
    arguments = TYPED_ARGUMENT.sub(annotated, " ".join(found["arguments"].split()))
    return f"def {name}({arguments.strip()}){returns}: ..."


def declarations_of(module: Path) -> dict[str, list[str]]:
    """The members of each class, by its first line. Those of the module itself are under ""."""
    shared = module.with_suffix(".pxd")
    attributes = re.sub(r" *cpdef .*", "", shared.read_text()) if shared.exists() else ""
    blocks: dict[str, list[str]] = {"": []}
    members = blocks[""]
    for found in VISIBLE.finditer(attributes + module.read_text()):
        if found["cls"]:
            members = blocks.setdefault(f"class {found['cls']}{found['base'] or ''}:", [])
        elif found["attributes"]:
            kind = found["precise"] or in_python(found["kind"])
            members += [f"{name}: {kind}" for name in found["attributes"].split(", ")]
        elif found["constant"]:
            blocks[""].append(found["constant"])
        elif found["name"] not in UNSEEN:
            owner = members if found["indent"] else blocks[""]
            owner += ["@property", signature(found)] if found["property"] else [signature(found)]
    return blocks


def names_in(blocks: dict[str, list[str]]) -> list[str]:
    return re.findall(r"^(?:class |def )?(\w+)", "\n".join([*blocks, *blocks[""]]), re.MULTILINE)


def stub_of(blocks: dict[str, list[str]], others: dict[str, str]) -> list[str]:
    lines = list(STUB_IMPORTS)
    lines += [f"from fastio._core.{module} import {name}" for name, module in others.items()]
    for first, members in blocks.items():
        lines += [first, *(f"    {line}" for line in members or ["..."])] if first else members
    return lines


def main() -> None:
    declared = {path.stem: declarations_of(path) for path in sorted(BINDING.glob("*.pyx"))}
    modules = {name: module for module, blocks in declared.items() for name in names_in(blocks)}
    files = {}
    for module, blocks in declared.items():
        others = {name: other for name, other in modules.items() if other != module}
        files[BINDING / f"{module}.pyi"] = stub_of(blocks, others)
    files[BINDING / "__init__.pyi"] = [f"from fastio._core.{name} import *" for name in declared]
    files[BINDING / "exports.py"] = [f"MODULES = {modules}"]
    files[GENERATED / "fastio_h.pxd"] = [
        "from libc.stdint cimport *",
        *chain(*map(pxd_of, HEADERS)),
    ]
    files[BINDING / "status.py"] = status_of(HEADERS[0].read_text())
    for stale in set(BINDING.glob("*.pyi")) - set(files):
        stale.unlink()
    GENERATED.mkdir(parents=True, exist_ok=True)
    for path, lines in files.items():
        text = "\n".join([NOTICE, *lines, ""])
        if not path.exists() or path.read_text() != text:  # Cython goes by the files' times.
            path.write_text(text)


if __name__ == "__main__":
    main()
