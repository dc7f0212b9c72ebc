"""The opcodes of pickle. Nothing is called but the constructors that `_codecs/` has listed."""

cimport cython
cimport numpy as cnp
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from fastio._core.libfastio cimport *

import numpy as np

from fastio.errors import FormatError

cdef extern from *:
    uint64_t __builtin_bswap64(uint64_t value)
    bint __builtin_mul_overflow(int64_t first, int64_t second, int64_t *product)

cdef enum:
    SHARED_FROM_NBYTES = 1 << 14  # Below this, a copy is as quick as a view.

cpdef plain_array(data: Any, dtype: Any, shape: Any, bint is_spare=False):
    """A writable array of numbers from exactly these bytes, or None if anything is unusual.

    With `is_spare`, nothing else will use the bytes, so a large array takes them over.
    """
    cdef int64_t[FIO_MAX_RANK] dims
    cdef int overflow = 0
    if not (type(data) is bytes or type(data) is bytearray):
        return None
    if not (isinstance(dtype, cnp.dtype) and is_number(dtype)):
        return None
    if not (type(shape) is tuple or type(shape) is list) or len(shape) > FIO_MAX_RANK:
        return None
    cdef int64_t nbytes = (<cnp.dtype>dtype).itemsize
    cdef int rank = 0
    for size in shape:
        dims[rank] = PyLong_AsLongLongAndOverflow(size, &overflow) if type(size) is int else -1
        if dims[rank] < 0 or __builtin_mul_overflow(nbytes, dims[rank], &nbytes):
            return None
        rank += 1
    if nbytes != len(data):
        return None
    cdef char *source = data
    if is_spare and nbytes >= SHARED_FROM_NBYTES:  # as NumPy itself does with a pickle's bytes
        return new_array(dtype, rank, dims, source, memoryview(data))
    cdef cnp.ndarray array = new_array(dtype, rank, dims)
    memcpy(cnp.PyArray_DATA(array), source, nbytes)
    return array


# A stack of objects, with marks. A list would take half of the time of a small pickle.

cdef struct Stack:
    PyObject **items  # which it owns
    Py_ssize_t size, capacity
    Py_ssize_t floor  # What lies below the last mark is out of reach.


cdef int grow(Stack *stack) except -1:
    cdef void *grown = PyMem_Realloc(stack.items, (2 * stack.capacity + 32) * sizeof(PyObject *))
    if grown == NULL:
        raise MemoryError()
    stack.items, stack.capacity = <PyObject **>grown, 2 * stack.capacity + 32
    return 0


cdef inline int push(Stack *stack, value) except -1:
    if stack.size == stack.capacity:
        grow(stack)
    Py_INCREF(value)
    stack.items[stack.size] = <PyObject *>value
    stack.size += 1
    return 0


cdef inline Py_ssize_t last(Stack *stack, Py_ssize_t count) except -1:
    """Where the last `count` items start."""
    if stack.size - count < stack.floor:
        raise IndexError
    return stack.size - count


cdef inline void drop_from(Stack *stack, Py_ssize_t first) noexcept:
    while stack.size > first:
        stack.size -= 1
        Py_XDECREF(stack.items[stack.size])


cdef inline pop(Stack *stack):
    value = <object>stack.items[last(stack, 1)]
    drop_from(stack, stack.size - 1)
    return value


cdef inline tuple pop_from(Stack *stack, Py_ssize_t first):
    cdef tuple items = PyTuple_New(stack.size - first)
    cdef Py_ssize_t k
    for k in range(first, stack.size):
        PyTuple_SET_ITEM(items, k - first, <object>stack.items[k])  # which takes the reference over
    stack.size = first
    return items


cdef inline Py_ssize_t pop_mark(Stack *stack) except -1:
    """Where the items after the mark start. The mark's place holds the floor before it."""
    cdef Py_ssize_t first = stack.floor - 1
    if first < 0:
        raise IndexError
    stack.floor = <object>stack.items[first]
    Py_XDECREF(stack.items[first])
    stack.size -= 1
    memmove(stack.items + first, stack.items + first + 1, (stack.size - first) * sizeof(PyObject *))
    return first


cdef enum Shortcut:  # what a constructor makes, where its usual arguments need no Python
    NO_SHORTCUT, DTYPE_SHORTCUT, ARRAY_SHORTCUT, BUFFER_SHORTCUT, SCALAR_SHORTCUT

cdef dict _SHORTCUTS = {"dtype": DTYPE_SHORTCUT, "_reconstruct": ARRAY_SHORTCUT,
                        "_frombuffer": BUFFER_SHORTCUT, "scalar": SCALAR_SHORTCUT}
# By the type code in a pickle: the dtypes of numbers, in this machine's byte order.
cdef dict _NUMBER_DTYPES = {np.dtype(code).str[1:]: np.dtype(code) for code in "?bBhHiIlLefdFD"}


@cython.final
cdef class Constructor:
    """What a pickle gets for a class or function: `build(budget, *arguments)` makes the value.

    NumPy's `dtype` and `_reconstruct` wait for their state, and get `(budget, state, *arguments)`.
    Arrays and scalars of plain numbers are made without `build`.
    """

    cdef readonly str name
    cdef object build
    cdef Shortcut shortcut

    def __cinit__(self, str name not None, build: Callable[..., Any]):
        self.name, self.build = name, build
        self.shortcut = _SHORTCUTS.get(name.rpartition(".")[2], NO_SHORTCUT)


@cython.final
@cython.freelist(4)
cdef class Unfinished:
    """An array or dtype that waits for its state. The value then takes its place in the memo."""

    cdef Constructor callee
    cdef tuple arguments
    cdef list memo_keys


@cython.final
cdef class Unpickler:
    """Runs pickles that name only `constructors`. For any other it raises `refusal(what)`.

    `line_values` reads protocol 0's values, by opcode. `budget_for` takes a pickle's size.
    """

    cdef dict constructors, line_values
    cdef object refusal, budget_for, ndarray

    def __cinit__(self, dict constructors not None, dict line_values not None,
                  refusal: Callable[[str], Exception], budget_for: Callable[[int], Any]):
        self.constructors, self.line_values = constructors, line_values
        self.refusal, self.budget_for = refusal, budget_for
        self.ndarray = constructors["numpy", "ndarray"]

    def load(self, bytes data not None, bint shortcuts_only=False) -> Any:
        """With `shortcuts_only`, whatever needs a budget raises NotImplementedError."""
        cdef Unpickling unpickling = Unpickling.__new__(Unpickling)
        unpickling.unpickler, unpickling.shortcuts_only = self, shortcuts_only
        unpickling.next, unpickling.end = bytes_at(data), bytes_at(data) + len(data)
        unpickling.nbytes = unpickling.unspent_nbytes = len(data)
        return unpickling.run()


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class Unpickling:
    """One pickle on its way. A cut, a missing mark or an empty stack raises IndexError."""

    cdef Unpickler unpickler
    cdef const uint8_t *next
    cdef const uint8_t *end
    cdef Stack stack
    cdef Stack memo  # while its keys are 0, 1, 2, ...
    cdef dict sparse_memo  # from then on, since a key from the file must not size a list
    cdef Py_ssize_t loose  # stand-ins made and not yet used up; none may be part of the result
    cdef Py_ssize_t nbytes, unspent_nbytes  # Shortcuts make no more than the pickle's own size.
    cdef object made_budget
    cdef object newest_bytes  # if no array has been made of them yet
    cdef bint shortcuts_only

    def __dealloc__(self):
        drop_from(&self.stack, 0)
        drop_from(&self.memo, 0)
        PyMem_Free(self.stack.items)
        PyMem_Free(self.memo.items)

    cdef budget(self):
        if self.shortcuts_only:
            raise NotImplementedError
        if self.made_budget is None:
            self.made_budget = self.unpickler.budget_for(self.nbytes)
        return self.made_budget

    cdef inline const uint8_t *take(self, uint64_t nbytes) except NULL:
        if nbytes > <uint64_t>(self.end - self.next):
            raise IndexError
        self.next += nbytes
        return self.next - nbytes

    cdef inline int64_t byte(self) except -1:
        return self.take(1)[0]

    cdef inline int64_t number(self, size_t nbytes) except -1:
        cdef uint64_t value = 0
        memcpy(&value, self.take(nbytes), nbytes)
        return min(value, <uint64_t>INT64_MAX)

    cdef inline bytes sized(self, uint64_t nbytes):
        return PyBytes_FromStringAndSize(<const char *>self.take(nbytes), nbytes)

    cdef inline text(self, uint64_t nbytes):
        return name_at(self.take(nbytes), nbytes, "surrogatepass")

    cdef inline Py_ssize_t line_nbytes(self) except -1:
        cdef const uint8_t *stop = <const uint8_t *>memchr(self.next, 10, self.end - self.next)
        if stop == NULL:
            raise IndexError
        return stop - self.next

    cdef bytes line(self):
        return self.sized(self.line_nbytes() + 1)[:-1]

    cdef str name(self):
        cdef Py_ssize_t nbytes = self.line_nbytes()
        return name_at(self.take(nbytes + 1), nbytes, "strict")

    cdef double real(self) except? -1:
        cdef uint64_t word
        cdef double value
        memcpy(&word, self.take(8), 8)
        word = __builtin_bswap64(word)
        memcpy(&value, &word, 8)
        return value

    cdef inline int memoize(self, Py_ssize_t key) except -1:
        value = <object>self.stack.items[last(&self.stack, 1)]
        if type(value) is Unfinished:
            (<Unfinished>value).memo_keys.append(key)
        if key == self.memo.size and self.sparse_memo is None:
            return push(&self.memo, value)
        return self.remember(key, value)

    cdef int remember(self, Py_ssize_t key, value) except -1:
        if self.sparse_memo is None and 0 <= key < self.memo.size:
            Py_INCREF(value)
            Py_XDECREF(self.memo.items[key])
            self.memo.items[key] = <PyObject *>value
            return 0
        if self.sparse_memo is None:
            self.sparse_memo = dict(enumerate(pop_from(&self.memo, 0)))
        self.sparse_memo[key] = value
        return 0

    cdef recall(self, Py_ssize_t key):
        if self.sparse_memo is not None:
            value = self.sparse_memo[key]
        elif 0 <= key < self.memo.size:
            value = <object>self.memo.items[key]
        else:
            raise IndexError
        if type(value) is Unfinished:
            raise self.unpickler.refusal("an array that contains itself")
        self.loose += type(value) is Constructor
        return value

    cdef find(self, module, name):
        if type(module) is not str or type(name) is not str:
            raise ValueError("a class's name is not text")
        found = self.unpickler.constructors.get((module, name))
        if found is None:
            raise self.unpickler.refusal(f"{module}.{name}"[:200].encode("unicode_escape").decode())
        self.loose += 1
        return found

    cdef int check_keys(self, tuple items, Py_ssize_t step) except -1:
        """Only a tuple, a set or a huge integer can be slow to hash."""
        cdef int overflow = 0
        cdef Py_ssize_t k = 0
        while k < len(items):
            key = items[k]
            if type(key) is int:
                PyLong_AsLongLongAndOverflow(key, &overflow)
            if overflow or type(key) is tuple or type(key) is frozenset:
                self.budget().check_keys(items[::step])
                break
            k += step
        return 0

    cdef inline top(self, kind):
        value = <object>self.stack.items[last(&self.stack, 1)]
        if type(value) is not kind:
            raise ValueError(f"it adds to a {type(value).__name__} as if to a {kind.__name__}")
        return value

    cdef int set_items(self, tuple items) except -1:
        cdef Py_ssize_t k
        target = self.top(dict)
        if len(items) % 2:
            raise ValueError("a key has no value")
        self.check_keys(items, 2)
        for k in range(0, len(items), 2):
            (<dict>target)[items[k]] = items[k + 1]
        return 0

    cdef call(self, function, arguments):
        if type(function) is not Constructor or type(arguments) is not tuple:
            raise ValueError("it calls something that is not a class")
        cdef Constructor callee = function
        cdef tuple given = arguments
        cdef Unfinished unfinished
        if callee.shortcut == DTYPE_SHORTCUT or callee.shortcut == ARRAY_SHORTCUT:
            unfinished = Unfinished.__new__(Unfinished)
            unfinished.callee, unfinished.arguments, unfinished.memo_keys = callee, given, []
            return unfinished
        self.loose -= 1
        if callee.shortcut == BUFFER_SHORTCUT and len(given) == 4:
            if type(given[3]) is str and given[3] == "C":
                if (array := self.numbers(given[0], given[1], given[2])) is not None:
                    return array
        elif callee.shortcut == SCALAR_SHORTCUT and len(given) == 2:
            if (array := self.numbers(given[1], given[0], ())) is not None:
                return array[()]
        return callee.build(self.budget(), *given)

    cdef finish(self, waiting, state):
        if type(waiting) is not Unfinished:
            raise ValueError(f"it sets the state of a finished {type(waiting).__name__}")
        cdef Unfinished unfinished = waiting
        cdef Py_ssize_t key
        cdef bint is_array = unfinished.callee.shortcut == ARRAY_SHORTCUT
        cdef tuple given = unfinished.arguments, parts = state if type(state) is tuple else ()
        value = None
        if is_array:
            if len(given) == 3 and given[0] is self.unpickler.ndarray and len(parts) == 5:
                if parts[3] is False:  # not in Fortran's order
                    value = self.numbers(parts[4], parts[2], parts[1])
        elif len(given) == 3 and len(parts) == 8 and parts[2] is None and parts[3] is None:
            if type(given[0]) is str and type(parts[1]) is str and parts[1] in ("<", "|"):
                value = _NUMBER_DTYPES.get(given[0])
        if value is None:
            value = unfinished.callee.build(self.budget(), state, *given)
        for key in unfinished.memo_keys:
            self.remember(key, value)
        self.loose -= 1 + is_array  # An array also uses up its class.
        return value

    cdef numbers(self, data, dtype, shape):
        if not (type(data) is bytes or type(data) is bytearray) or len(data) > self.unspent_nbytes:
            return None
        self.unspent_nbytes -= len(data)
        cdef bint is_spare = data is self.newest_bytes
        self.newest_bytes = None
        return plain_array(data, dtype, shape, is_spare)

    cdef run(self):
        cdef Stack *stack = &self.stack
        cdef uint8_t opcode
        while True:
            opcode = self.byte()
            if opcode == 0x94:  # MEMOIZE
                self.memoize(self.memo.size if self.sparse_memo is None else len(self.sparse_memo))
            elif opcode == b"q":  # BINPUT
                self.memoize(self.byte())
            elif opcode == b"r":  # LONG_BINPUT
                self.memoize(self.number(4))
            elif opcode == b"h":  # BINGET
                push(stack, self.recall(self.byte()))
            elif opcode == b"j":  # LONG_BINGET
                push(stack, self.recall(self.number(4)))
            elif opcode == b"K":  # BININT1
                push(stack, self.byte())
            elif opcode == b"M":  # BININT2
                push(stack, self.number(2))
            elif opcode == b"J":  # BININT
                push(stack, <int32_t>self.number(4))
            elif opcode == b"G":  # BINFLOAT
                push(stack, self.real())
            elif opcode == b"N":  # NONE
                push(stack, None)
            elif opcode == 0x88 or opcode == 0x89:  # NEWTRUE, NEWFALSE
                push(stack, opcode == 0x88)
            elif opcode == 0x8C:  # SHORT_BINUNICODE
                push(stack, self.text(self.byte()))
            elif opcode == b"X":  # BINUNICODE
                push(stack, self.text(self.number(4)))
            elif opcode == b"C":  # SHORT_BINBYTES
                push(stack, self.sized(self.byte()))
            elif opcode == b"B" or opcode == 0x8E:  # BINBYTES, BINBYTES8
                self.newest_bytes = self.sized(self.number(4 if opcode == b"B" else 8))
                push(stack, self.newest_bytes)
            elif opcode == b"(":  # MARK
                push(stack, stack.floor)
                stack.floor = stack.size
            elif opcode == b")":  # EMPTY_TUPLE
                push(stack, ())
            elif opcode == 0x85 or opcode == 0x86 or opcode == 0x87:  # TUPLE1, TUPLE2, TUPLE3
                push(stack, pop_from(stack, last(stack, opcode - 0x84)))
            elif opcode == b"t":  # TUPLE
                push(stack, pop_from(stack, pop_mark(stack)))
            elif opcode == b"]":  # EMPTY_LIST
                push(stack, [])
            elif opcode == b"a":  # APPEND
                value = pop(stack)
                (<list>self.top(list)).append(value)
            elif opcode == b"e":  # APPENDS
                value = pop_from(stack, pop_mark(stack))
                (<list>self.top(list)).extend(value)
            elif opcode == b"}":  # EMPTY_DICT
                push(stack, {})
            elif opcode == b"s":  # SETITEM
                self.set_items(pop_from(stack, last(stack, 2)))
            elif opcode == b"u":  # SETITEMS
                self.set_items(pop_from(stack, pop_mark(stack)))
            elif opcode == 0x93:  # STACK_GLOBAL
                value = pop(stack)
                push(stack, self.find(pop(stack), value))
            elif opcode == b"c" or opcode == b"i":  # GLOBAL, INST
                value = self.name()
                push(stack, self.find(value, self.name()))
            elif opcode == b"R":  # REDUCE
                value = pop(stack)
                push(stack, self.call(pop(stack), value))
            elif opcode == b"b":  # BUILD
                value = pop(stack)
                push(stack, self.finish(pop(stack), value))
            elif opcode == 0x80:  # PROTO
                if (protocol := self.byte()) > 5:
                    raise FormatError(f"pickle protocol {protocol} is not supported")
            elif opcode == 0x95:  # FRAME
                self.take(8)
            elif opcode == b".":  # STOP
                if stack.floor or stack.size != 1:
                    raise ValueError("it stops before its value is whole")
                if self.loose:
                    raise self.unpickler.refusal("a class or function as a value")
                return pop(stack)
            else:
                self.run_rare(opcode)

    cdef int run_rare(self, uint8_t opcode) except -1:
        cdef Stack *stack = &self.stack
        cdef uint64_t nbytes
        if opcode == 0x96:  # BYTEARRAY8
            nbytes = self.number(8)
            self.newest_bytes = PyByteArray_FromStringAndSize(<char *>self.take(nbytes), nbytes)
            push(stack, self.newest_bytes)
        elif opcode == 0x8A or opcode == 0x8B:  # LONG1, LONG4
            value = self.sized(self.number(1 if opcode == 0x8A else 4))
            push(stack, int.from_bytes(value, "little", signed=True))
        elif opcode == b"U" or opcode == b"T":  # SHORT_BINSTRING, BINSTRING
            push(stack, self.sized(self.number(1 if opcode == b"U" else 4)).decode("latin1"))
        elif opcode == 0x8D:  # BINUNICODE8
            push(stack, self.text(self.number(8)))
        elif opcode == b"p":  # PUT
            self.memoize(int(self.line()))
        elif opcode == b"g":  # GET
            push(stack, self.recall(int(self.line())))
        elif opcode == b"0" and stack.size > stack.floor:  # POP
            pop(stack)
        elif opcode == b"0" or opcode == b"1":  # POP_MARK
            drop_from(stack, pop_mark(stack))
        elif opcode == b"l":  # LIST
            push(stack, list(pop_from(stack, pop_mark(stack))))
        elif opcode == b"d":  # DICT
            value = pop_from(stack, pop_mark(stack))
            push(stack, {})
            self.set_items(value)
        elif opcode == 0x8F:  # EMPTY_SET
            push(stack, set())
        elif opcode == 0x90 or opcode == 0x91:  # ADDITEMS, FROZENSET
            value = pop_from(stack, pop_mark(stack))
            self.check_keys(value, 1)
            if opcode == 0x90:
                self.top(set).update(value)
            else:
                push(stack, frozenset(value))
        elif opcode in self.unpickler.line_values:
            push(stack, self.unpickler.line_values[opcode](self.line()))
        elif opcode in (0x81, 0x92, 0x6F, 0x82, 0x83, 0x84):  # NEWOBJ, NEWOBJ_EX, OBJ and the EXTs
            raise self.unpickler.refusal("an instance of a class")
        elif opcode in (0x50, 0x51, 0x97):  # PERSID, BINPERSID, NEXT_BUFFER
            raise FormatError("the pickle refers to data that is stored outside it")
        else:
            raise ValueError(f"it has the unknown opcode {opcode:#04x}")
        return 0
