from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastio._base.layouts import Field, Hidden, Layout, Name, Selection

def instruction_set() -> str:
    """The vector code in use: "avx512", "avx2", "neon" or "portable"."""

def unpacked_limit() -> int:
    """`UNPACKED_BYTES.get()`, quickly enough to ask for each record."""

def crc32c(data: Any, crc: int = 0) -> int:
    """The CRC32C of a contiguous buffer, continuing from `crc`."""

def permute(size: int, key: int, start: int, stop: int) -> NDArray[np.int64]:
    """Positions start..stop of the permutation of range(size) that the 64-bit `key` picks."""

def shuffled_in_windows(
    places: NDArray[np.int64],
    windows: NDArray[np.int64],
    key: int,
    starts: NDArray[np.int64],
    firsts: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Permutes each place between the two `windows` around it, by `key` plus the window's number,
    and gives the record there: the places from `starts[k]` on hold the records from `firsts[k]` on.
    """

def as_indices(indices: Any, count: int) -> NDArray[np.int64]:
    """A new array of the record numbers, negative ones wrapped, all checked against `count`."""

def by_member(
    starts: NDArray[np.int64], indices: NDArray[np.int64]
) -> list[tuple[int, NDArray[np.int64], NDArray[np.int64]]]:
    """For each member that is asked for: its number, the indices within it, and their positions."""

def start_writeback(fd: int, offset: int, nbytes: int) -> None:
    """Ask the kernel to start writing a range, so that a later fsync finds less to do."""

def encode_object(value: Any) -> bytes: ...
def decode_object(data: bytes | memoryview) -> Any: ...
def encode_exactly(value: Any) -> bytes | None:
    """As `encode_object`, or None if decoding might lose something that a pickle would keep."""

def plain_array(data: Any, dtype: Any, shape: Any, is_spare: bool = False) -> NDArray[Any] | None:
    """A writable array of numbers from exactly these bytes, or None if anything is unusual.

    With `is_spare`, nothing else will use the bytes, so a large array takes them over.
    """

def usual_example(data: bytes) -> dict[str, Any] | None:
    """A TensorFlow Example's features, or None if it is damaged or laid out unusually."""

class Constructor:
    """What a pickle gets for a class or function: `build(budget, *arguments)` makes the value.

    NumPy's `dtype` and `_reconstruct` wait for their state, and get `(budget, state, *arguments)`.
    Arrays and scalars of plain numbers are made without `build`.
    """

    name: str
    def __init__(self, name: str, build: Callable[..., Any]) -> None: ...

class Unpickler:
    """Runs pickles that name only `constructors`. For any other it raises `refusal(what)`.

    `line_values` reads protocol 0's values, by opcode. `budget_for` takes a pickle's size.
    """

    def __init__(
        self,
        constructors: dict[tuple[str, str], Constructor],
        line_values: dict[int, Callable[[bytes], Any]],
        refusal: Callable[[str], Exception],
        budget_for: Callable[[int], Any],
    ) -> None: ...
    def load(self, data: bytes, shortcuts_only: bool = False) -> Any:
        """With `shortcuts_only`, whatever needs a budget raises NotImplementedError."""

class JsonListReader:
    """As `loads`, but an object's own lists of integers come in a form that only a Request takes.

    It belongs to one thread.
    """

    def __init__(self, loads: Callable[[bytes], Any]) -> None: ...
    def __call__(self, text: bytes) -> Any: ...

class File:
    """A regular file, read by mmap or pread. Safe across threads and fork.

    It holds no descriptor of its own, and is released when the last reference goes.
    `growing` allows the file's size and time to change while it is open. Errors give its `name`:
    the path, or for a copy in the cache the user's file that it is a `copy_of`.

    With an `origin`, the path is of a sparse copy of that object in a store. A read that lacks
    bytes calls `origin.supplier()(lacking)`, as `_storage/remote/objects.py` describes.
    """

    name: str
    size: int
    identity: tuple[int, int]  # its size and modification time
    mapped: bool
    origin: Any  # It may be set on a whole copy too, whose identity is then the object's.
    is_fetched: bool  # whether it is a sparse copy
    def __init__(
        self,
        path: str,
        io: str = "auto",
        growing: bool = False,
        copy_of: str | None = None,
        origin: Any = None,
    ) -> None: ...
    def attach(self) -> None:
        """Turn to the sparse copy that is at the path now."""

    def read(self, offset: int, nbytes: int, index: int | None = None) -> bytes:
        """Exactly these bytes, or CorruptDataError naming record `index`; bounds come first."""

    def read_into(self, offset: int, out: Any, index: int | None = None) -> None:
        """Fill a writable contiguous buffer, as `read` would."""

    def watch(self, start: int = 0, stop: int | None = None) -> str:
        """The size and a sample of these bytes. Reads raise from a second after they change."""

    def check(self, index: int | None = None) -> None:
        """Raise as a read would if the file has changed, for code that reaches it another way."""

    def narrow(self, size: int) -> None:
        """Ignore the file from `size` on. Call it before the file is shared."""

def scan_tfrecord(
    file: File,
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.uint32]]:
    """The offset, size and unmasked CRC32C of each frame's data. Only the lengths are checked."""

def scan_row_groups(footer: bytes) -> tuple[int, int, NDArray[np.int64], NDArray[np.int64]]:
    """Where the list of row groups starts and stops in a Parquet footer, or ValueError. Then a row
    for each group: its start and stop there, its rows and its columns. Then one for each column of
    each: about what it decodes to, and its place and size in the file.
    """

class JsonArrayScanner:
    """Takes a JSON array's text piece by piece, from `offset`. It checks only the separators.

    With `brackets=b"{}"` it takes an object, whose elements are its members, each with its key.
    """

    offset: int  # of the next byte, or after an error of the one that is out of place
    count: int
    closed: bool
    def __init__(self, offset: int = 0, brackets: bytes = b"[]") -> None: ...
    def feed(self, text: bytes) -> NDArray[np.int64]:
        """A row of offset and size for each element that ends in `text`, or ValueError."""

class Pin:
    """A shared flock on the file, where there are locks, until it is released or dropped."""

    def __init__(self, path: str) -> None: ...
    def release(self) -> None: ...

class Span:
    """An array that is still in its file, as a top-level field of a decoded record.

    A batch reads it straight into place; anywhere else it becomes an array.
    """

    def __init__(self, file: File, offset: int, dtype: DTypeLike, shape: Sequence[int]) -> None: ...
    def read(self, index: int | None = None) -> NDArray[Any]: ...

def read_spans(record: Any, index: int) -> Any:
    """The record, with an array in place of each Span."""

class Segment:
    """Where the records of one file are, in a form that the core follows without Python."""

    file: File
    layouts: tuple[Layout, ...]
    def __len__(self) -> int: ...

class Table(Segment):
    """Record i starts at `offsets[i]`, and holds the fields of `layouts[which[i]]` back to back.

    `dims` is flat: the dimensions of every field of record 0, then of record 1, and so on (a
    bytes field has one, its size). `checksums` are the CRC32C of one-field records.
    """

    def __init__(
        self,
        file: File,
        layouts: Sequence[Layout],
        offsets: ArrayLike,
        dims: ArrayLike,
        which: ArrayLike | None = None,
        checksums: ArrayLike | None = None,
    ) -> None: ...

class Columns(Segment):
    """Field f of record i is row i of `columns[f]`, which is a `_formats.columns.Column`."""

    def __init__(self, file: File, layout: Layout, count: int, columns: Sequence[Any]) -> None: ...

class Files(Segment):
    """Record i is the first `max_length` bytes of the file `names[bounds[i]:bounds[i + 1]]`, and
    `labels[i]`, unless `labels` is None. It has no `file`.

    `contents_of(i)` is asked about each file that starts as gzip does. It gives the contents, or
    any Span to have the file read as it is.
    """

    def __init__(
        self,
        root: str,
        names: bytes,
        bounds: ArrayLike,
        labels: ArrayLike | None,
        max_length: int,
        io: str,
        contents_of: Callable[[int], Span | NDArray[np.uint8]] | None,
    ) -> None: ...

def list_folder(path: str) -> tuple[list[str], NDArray[np.int64]]:
    """The names of its files and folders, in no set order, and their sizes: -1 for a folder."""

class Values:
    """Reads entries of the array that is `nodes[node]`, as a list; those of "raw" as one bytes.

    The kinds and sizes are those of `_formats.tables.types.Tree`. `detail` is a number's dtype, a
    struct's names, or for "other" a function of the entries' bytes and of the call's arguments.
    `finish` is None, or is applied to the list. Damage raises ValueError.
    """

    def __init__(
        self,
        kind: str,
        node: int,
        children: tuple[Values, ...],
        offset_nbytes: int,
        size: int,
        detail: Any,
        finish: Callable[[list[Any]], list[Any]] | None,
    ) -> None: ...
    def __call__(self, file: File, nodes: NDArray[np.int64], start: int, stop: int) -> Any: ...

class Nesting:
    """How a layout's fields lie in the nodes of a strip. Each of `nests` is a `_base.nests.Nest`.

    The core leaves a field whose nest is None, and any value that makes no array, to
    `value_of(field's number, file, the strip's nodes, row in the strip)`.
    """

    layout: Layout
    n_nodes: int
    def __init__(
        self, layout: Layout, nests: Sequence[Any], n_nodes: int, value_of: Callable[..., Any]
    ) -> None: ...

class Strips(Segment):
    """Strip k has the records from `starts[k]` to `starts[k + 1]`. `nodes[k, n]` is a node."""

    def __init__(
        self, file: File, nesting: Nesting, starts: ArrayLike, nodes: ArrayLike
    ) -> None: ...

class Pieces(Segment):
    """Run k has the records from `starts[k]` to `starts[k + 1]`, which are read from `held[k]`.

    Adding rows to a request sets `used[k]`, calls `attend(now)` once `time.monotonic()` is past
    `due`, and for the runs that are not held calls `supply(request, missing)`. That has a record's
    number and all the rows for each (pieces, run), and must pass each row to `bind_rows`.
    """

    held: list[Strips | None]
    used: bytearray
    due: float
    def __init__(self, file: File, nesting: Nesting, starts: ArrayLike) -> None: ...

def bind_rows(request: Request, rows: list[int], piece: Strips, copy: bool) -> None:
    """With `copy`, the rows are read now, and the request does not keep the piece."""

class Frames(Segment):
    """The frames of a .fio file.

    The first `indexed` records are found through the index `extents`, the others through the
    offsets in `tail`. `numbers` are the tail's record numbers, if they do not simply follow on.
    `decompress_all` is `zstd.decompress_frames`.
    """

    def __init__(
        self,
        file: File,
        layouts: Sequence[Layout],
        salt: int,
        decompress_all: Callable[..., Any],
        extents: ArrayLike = (),
        indexed: int = 0,
        tail: ArrayLike = (),
        numbers: ArrayLike | None = None,
    ) -> None: ...
    def scan(self, offset: int, number: int) -> tuple[NDArray[np.int64], int]:
        """The offsets of the sound frames that run on from record `number`, and where they end."""

def next_use() -> int:
    """A number above all before it, for telling which shard was used last."""

class SelectedSegment:
    """A segment with a selection of its fields, and whether to verify checksums."""

    def __init__(self, segment: Segment, verify: bool, selection: Selection) -> None: ...

class ShardHandle:
    """A shard's place in any number of catalogs. `segment` is None while it is not open."""

    segment: SelectedSegment | None
    used: int

def catalog_of(segment: Segment, verify: bool = True) -> Catalog: ...

class Catalog:
    """Shards end to end. `open(places)` gives the segments that those handles lack."""

    count: int
    def __init__(
        self,
        handles: Iterable[ShardHandle],
        counts: Iterable[int],
        open: Callable[[list[int]], list[SelectedSegment]] | None,
    ) -> None: ...
    def read(self, indices: NDArray[np.int64]) -> list[Any]: ...
    def read_hidden(self, indices: NDArray[np.int64], name: Hidden) -> list[Any]:
        """Each record's key or properties, or None where it has none."""

def audit_frames(
    catalog: Catalog, indices: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where these frames start and end. Raises whatever reading them would, at less cost."""

def find_frame(
    frames: Frames, offset: int, stop: int, number: int, count: int
) -> tuple[int, int] | None:
    """The offset and number of the next likely header of one of `count` records from `number`."""

class Projection:
    """A layout, as seen through a selection of its fields."""

    problem: str | None  # why the selection does not apply, if it does not
    traits: tuple[Any, ...]  # an Outline, then a FieldType for each of its sorted names

class Recipe:
    """`accepted` has the required and the optional traits, for each place in a Projection's.

    `assemble(built)` makes the batch. With `gives_records`, `assemble(built, where)` makes records
    instead, which are then batched in their turn.
    """

    def __init__(
        self,
        accepted: Sequence[tuple[Sequence[Any], Sequence[Any]]],
        outputs: Sequence[Any],
        assemble: Callable[..., Any],
        gives_records: bool = False,
    ) -> None: ...

EXTRAS: tuple[str, ...]

class Libjpeg:
    """A libjpeg-turbo that is loaded already. Raises OSError if the core can't use it."""

    def __init__(self, address_of: Callable[[str], int]) -> None: ...
    def decode(self, data: bytes, box: tuple[int, int, int, int]) -> NDArray[np.uint8] | None:
        """The box's pixels, of four bytes each, or None if the core would not take this JPEG."""

def survey_jpeg(data: bytes) -> dict[str, int] | None:
    """The fields of fio_jpeg, or None if it does not start as a JPEG."""

class Recipes:
    """The base of a collation: it remembers what `compile` made of each mix of traits."""

    decodes: bool  # whether some rule decodes images
    is_random: bool  # whether some rule makes random choices
    def compile(self, variants: Sequence[Projection], where: Callable[[int], str]) -> Recipe: ...

class Request:
    """One batch: filled with rows, then run once. Nothing is read until it runs."""

    extras: (
        Callable[[Any], Any] | None
    )  # makes the batch that is returned from the one that is built
    def __init__(self, size: int, recipes: Recipes | None = None) -> None: ...
    def add(
        self,
        catalog: Catalog,
        indices: NDArray[np.int64],
        rows: NDArray[np.int64] | None = None,
    ) -> None:
        """Row `rows[k]` (or k) is record `indices[k]` of the catalog."""

    def put(
        self,
        records: Sequence[Any],
        rows: NDArray[np.int64] | None = None,
        path: str | None = None,
        numbers: NDArray[np.int64] | None = None,
        reader: Any = None,
    ) -> None:
        """Row `rows[k]` (or k) is `records[k]`, which errors call record `numbers[k]` of `path`.

        Without a path, `reader.locate` finds the file of a bad image.
        """

    def seed(self, seeds: NDArray[np.uint64]) -> None:
        """One for each row's random choices. Without them, `batch` draws some."""

    def plan(self) -> None:
        """Finds its recipe now, so that the core's threads will not stop for want of one."""

    def share_for_python(self) -> float:
        """How many of its rows, from 0 to 1, the core has had to leave to Python."""

    def batch(self, allocate: Callable[[int], NDArray[np.uint8]] | None = None) -> Any:
        """The batch. `allocate(nbytes)` gives the 64-byte-aligned memory for all its arrays."""

    def lengths(self, field: Name, axis: int = 0) -> NDArray[np.int64]:
        """Each row's dimension, or -1 where only the value itself can tell."""

    def records(self) -> list[Any]: ...
    def stream(self, nbytes: int) -> Collection[Any]:
        """The first rows as records: as many as fit in `nbytes`, and at least one. They are read
        at once, and made as they are iterated over, which can be done once."""

    def shapes(self) -> list[dict[Name, tuple[Field, list[int]]]]:
        """Each row's fields, with their dimensions. No field's bytes are read."""

    def layouts(self) -> list[Layout]: ...
    def fetch(self, out: Any = None) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The stored bytes of one-field rows end to end, and their bounds."""

    def fetch_ahead(self) -> None:
        """Only bring the selected fields into the cache. Rows may be left unfilled."""

    def check(self) -> None:
        """Read every field against its checksum, and keep nothing."""

class Runs:
    """The slices of records that some rows are made of, row after row."""

    records: NDArray[np.int64]
    def listed(self) -> list[tuple[int, int, int]]:
        """Each run's record, start and stop."""

def window_runs(
    windows: NDArray[np.int64],
    bounds: NDArray[np.int64],
    stride: int,
    reach: int,
    firsts: NDArray[np.int64] | None = None,
    /,
) -> Runs:
    """`bounds` are where each record starts when all lie end to end, and then the total.

    A window takes `reach` elements, or all that are left. With `firsts`, the number of each
    record's first window and then the total, it stays within its record.
    """

def packed_runs(
    rows: NDArray[np.int64],
    firsts: NDArray[np.int64],
    records: NDArray[np.int64],
    starts: NDArray[np.int64] | None,
    lengths: NDArray[np.int64],
    length: int,
    /,
) -> Runs:
    """Row r has the runs `firsts[r]` to `firsts[r + 1]`: of `records`, from `starts` or 0."""

def run_starts(
    positions: NDArray[np.int64], width: int, first: int, /
) -> tuple[NDArray[np.int32], int]:
    """Each row's start and each place of `first`, then the total; and the longest step."""

def best_fit(sizes: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """A row for each size in turn: the earliest of the fullest that have room, or a new one."""

class Joining:
    """How runs become a row, by the fields of fio_joined_field and of fio_join_mask."""

    def __init__(
        self,
        layout: Layout,
        selection: Selection,
        length: int,
        fields: Sequence[tuple[str, int, bytes, Any]],
        masks: Sequence[tuple[int, bytes]],
    ) -> None: ...
    def join(
        self,
        request: Request,
        runs: Runs,
        records: Request,
        numbers: NDArray[np.int64],
        rows: NDArray[np.int64] | None = None,
    ) -> None:
        """`records` holds `runs.records`, under a Pack for each field. Errors give `numbers`."""

def add_array(
    request: Request,
    array: NDArray[Any],
    indices: NDArray[np.int64],
    rows: NDArray[np.int64] | None = None,
) -> None:
    """As `Request.add`, for records that are the rows of an array in memory."""

class Merging:
    """`describe(layouts, field numbers)` takes one row of each member.

    It gives the merged layout, and for each of its fields a member and a field's number; or None.
    """

    def __init__(self, describe: Callable[..., Any], selection: Selection) -> None: ...
    def merge(
        self,
        request: Request,
        members: list[Request],
        numbers: NDArray[np.int64],
        rows: NDArray[np.int64] | None = None,
    ) -> bool:
        """Locates the members' rows, and puts them side by side. False if that needs Python."""

class Workers:
    """Threads that run requests without ever taking the GIL."""

    def __init__(self, threads: int) -> None: ...
    def submit(self, request: Request) -> None: ...
    def take(self) -> Request:
        """The oldest request, once it has run as far as it can without Python."""

    def close(self) -> None: ...

class FrameWriter:
    """Encodes records as .fio frames, and buffers them and their index entries.

    A call that raises has added nothing.
    """

    position: int
    count: int
    pending: int
    columns: list[str | int] | None
    column_crcs: list[int]
    spliced_compressed: bool  # whether `splice` has added a frame that may be compressed
    def __init__(
        self,
        write: Callable[[int, Any], None],
        register: Callable[[Layout], int | bytes],
        compress: Callable[[Any], bytes] | None,
        salt: int,
        position: int,
        count: int,
        columns: list[str | int] | None,
        column_crcs: Sequence[int],
    ) -> None: ...
    def append(self, record: Any, key: Any, properties: Any) -> object: ...
    def splice(self, data: bytes, start: int, layouts: Sequence[Layout], until: int) -> int:
        """Copy in frames that were made elsewhere, with the schemas `layouts`, undecoded.

        Takes one from `start`, then more while `position` is below `until`; returns where it
        stopped in `data`. If it raises, the frames before the trouble have been added.
        """

    def adopt(self, offset: int) -> None: ...
    def write(self, data: bytes, hole: int = 0) -> int: ...
    def drain(self) -> None: ...
    def index_entries(self) -> list[bytes]: ...
    def clear_index(self) -> None: ...
    def ranges(self, schema: int) -> list[list[int]] | None: ...

class Gate:
    """Lets one call at a time reach a writer, which has `frames`, `due`, `tend()` and `count`."""

    def __init__(self, writer: Any, path: str, live: bool) -> None:
        """With `live`, each record is written at once."""

    def save(self, record: Any, key: Any, properties: Any) -> None: ...
    def call(self, action: Callable[[Any, Any], None], argument: Any) -> None:
        """Calls `action(writer, argument)`, or raises ValueError once closed."""

    def close(self, action: Callable[[Any, Any], None], argument: Any) -> None:
        """Makes a last call, unless closed already."""

    def count(self) -> int: ...
    def disown(self, why: str) -> None:
        """Closes it in a forked child, with no call."""

def extent_of(number: int) -> tuple[int, int, int]:
    """The index extent that holds a record, the record's place in it, and its capacity."""
