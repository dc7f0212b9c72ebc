"""Load pickles of plain data without running their code.

Overriding `Unpickler.find_class` is not enough: the standard loader sizes its memo by an index
from the file, hashes any tuple that it is given, and calls `__setstate__` on real NumPy objects.
So the opcodes are run here, and the standard loader gets only stretches in which a regular
expression has found nothing of the kind.
"""

from __future__ import annotations

import codecs
import functools
import io
import pickle
import re
import struct
from typing import Any

import numpy as np

from fastio._base.extras import imported
from fastio._codecs.constructors import NDARRAY, Budget, Constructor, Unfinished, find, refusal
from fastio.errors import CorruptDataError, FastioError, FormatError

_U16 = struct.Struct("<H").unpack_from
_I32 = struct.Struct("<i").unpack_from
_U32 = struct.Struct("<I").unpack_from
_U64 = struct.Struct("<Q").unpack_from
_F64 = struct.Struct(">d").unpack_from

_NUMBER = rb"K.|M..|J....|G.{8}"
# The repeats are bounded because the matcher keeps a way back from each one.
_NUMBERS = re.compile(rb"(?:%b){8,1024}" % _NUMBER, re.DOTALL).match

# Opcodes with a length in front of their data: the length's width, and what makes the value.
_SIZED: dict[int, tuple[int, Any]] = {
    pickle.SHORT_BINBYTES[0]: (1, bytes),
    pickle.BINBYTES[0]: (4, bytes),
    pickle.BINBYTES8[0]: (8, bytes),
    pickle.BYTEARRAY8[0]: (8, bytearray),
    pickle.BINUNICODE[0]: (4, lambda data: str(data, "utf-8", "surrogatepass")),
    pickle.BINUNICODE8[0]: (8, lambda data: str(data, "utf-8", "surrogatepass")),
    pickle.SHORT_BINSTRING[0]: (1, lambda data: str(data, "latin1")),
    pickle.BINSTRING[0]: (4, lambda data: str(data, "latin1")),
    pickle.LONG1[0]: (1, lambda data: int.from_bytes(data, "little", signed=True)),
    pickle.LONG4[0]: (4, lambda data: int.from_bytes(data, "little", signed=True)),
}


def _quoted(line: bytes) -> str:
    if len(line) < 2 or line[0] != line[-1] or line[0] not in b"'\"":
        raise ValueError("a string has no quotes")
    return codecs.decode(line[1:-1], "unicode_escape")  # which reads other bytes as latin1


# Protocol 0's values, which take the rest of a line.
_LINES: dict[int, Any] = {
    pickle.INT[0]: lambda line: line == b"01" if line in (b"00", b"01") else int(line),
    pickle.LONG[0]: lambda line: int(line.removesuffix(b"L")),
    pickle.FLOAT[0]: float,
    pickle.STRING[0]: _quoted,
    pickle.UNICODE[0]: lambda line: line.decode("raw-unicode-escape"),
}

_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    AttributeError,
    EOFError,
    struct.error,
    pickle.UnpicklingError,
    DeprecationWarning,  # for a bad escape, where warnings are errors
)


def loads(data: bytes, allow_pickle: bool = False) -> Any:
    """The value of one pickle, with Python 2's strings read as latin1 and arrays writable."""
    if allow_pickle:
        return _load_trusted(data)
    try:
        if _is_plain(data):
            return pickle.loads(data)
        return _run(data)
    except FastioError:
        raise
    except (IndexError, struct.error) as error:
        raise CorruptDataError("the pickle is cut short or damaged") from error
    except _DAMAGE as error:
        raise CorruptDataError(f"the pickle is damaged: {str(error)[:200]}") from error


def is_pickle(data: bytes) -> bool:
    """Whether `data` is laid out as one whole pickle, whatever it holds."""
    if not data.endswith(pickle.STOP):
        return False
    if data.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return True
    pickletools = imported("pickletools")
    # The first two protocols have no mark, and a sentence can end in a full stop too.
    try:
        if max(position or 0 for _, _, position in pickletools.genops(data)) != len(data) - 1:
            return False
    except UnicodeDecodeError:
        pass  # pickletools takes Python 2's strings for ASCII
    except (*_DAMAGE, MemoryError):
        return False
    try:
        loads(data)
    except FastioError as error:
        return isinstance(error, FormatError)
    return True


class _Trusted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != "_frombuffer" or not module.startswith("numpy."):
            return found
        # Protocol 5 brings an array that was read-only back read-only.
        return lambda *arguments: np.require(found(*arguments), requirements="W")


def _load_trusted(data: bytes) -> Any:
    try:
        return _Trusted(io.BytesIO(data), encoding="latin1").load()
    except (ImportError, AttributeError) as error:
        raise FormatError(f"the pickle needs a class that is not here: {error}") from error
    except (*_DAMAGE, MemoryError) as error:
        raise CorruptDataError(f"the pickle is damaged: {str(error)[:200]}") from error


@functools.cache
def _plain_stretch() -> Any:
    """Match opcodes for lists, dicts, numbers and short strings: no tuple, call or far index."""
    short = b"|".join(rb"\x%02x.{%d}" % (size, size) for size in range(256))
    opcode = rb"[\x94\](}aesuN\x88\x89]|%b|[hq].|[\x8cC](?:%b)|j....|\x80[\x02-\x05]"
    return re.compile(rb"(?:%b){0,1024}" % (opcode % (_NUMBER, short)), re.DOTALL).match


def _is_plain(data: bytes) -> bool:
    stretch = _plain_stretch()
    at, last = 0, len(data) - 1
    frame_end = 0
    while at < last:
        # The standard loader must see the same opcodes, so none may straddle a frame's end.
        end = stretch(data, at, frame_end if at < frame_end else last).end()
        if end > at:
            at = end
            continue
        opcode = data[at]
        if opcode == 0x95 and at >= frame_end:  # FRAME
            at += 9
            frame_end = at + _U64(data, at - 8)[0]
            if frame_end > len(data):
                return False
        elif opcode in b"XB":  # BINUNICODE, BINBYTES
            end = at + 5 + _U32(data, at + 1)[0]
            if at < frame_end < end:
                return False
            at = end
        else:
            return False
    return at == last and data[last] == 0x2E


def _run(data: bytes) -> Any:
    # One loop with the commonest opcodes first: a call for each would double the time.
    view = memoryview(data)
    budget = Budget(len(data))
    memo: dict[int, Any] = {}
    marked: list[list[Any]] = []
    stack: list[Any] = []
    loose = 0  # stand-ins made and not yet used up; none may be part of the result
    at = 0
    value: Any
    while True:
        opcode = data[at]
        at += 1
        if opcode == 0x94:  # MEMOIZE
            value = stack[-1]
            if type(value) is Unfinished:
                value.memo_keys.append(len(memo))
            memo[len(memo)] = value
        elif opcode == 0x4B:  # BININT1
            stack.append(data[at])
            at += 1
        elif opcode == 0x8C:  # SHORT_BINUNICODE
            end = at + 1 + data[at]
            stack.append(data[at + 1 : end].decode("utf-8", "surrogatepass"))
            at = end
        elif opcode == 0x4E:  # NONE
            stack.append(None)
        elif opcode == 0x28:  # MARK
            marked.append(stack)
            stack = []
            while data[at] in b"KMJG" and (numbers := _NUMBERS(data, at)):
                stack += pickle.loads(b"(%bl." % numbers[0])
                at = numbers.end()
        elif opcode == 0x74:  # TUPLE
            value = tuple(stack)
            stack = marked.pop()
            stack.append(value)
        elif opcode == 0x68 or opcode == 0x6A or opcode == 0x67:  # BINGET, LONG_BINGET, GET
            if opcode == 0x68:
                key = data[at]
                at += 1
            else:
                key, at = _memo_key(data, at, opcode == 0x67)
            value = memo[key]
            if type(value) is Constructor:
                loose += 1
            elif type(value) is Unfinished:
                raise refusal("an array that contains itself")
            stack.append(value)
        elif opcode == 0x71 or opcode == 0x72 or opcode == 0x70:  # BINPUT, LONG_BINPUT, PUT
            if opcode == 0x71:
                key = data[at]
                at += 1
            else:
                key, at = _memo_key(data, at, opcode == 0x70)
            value = memo[key] = stack[-1]
            if type(value) is Unfinished:
                value.memo_keys.append(key)
        elif opcode == 0x85:  # TUPLE1
            stack[-1] = (stack[-1],)
        elif opcode == 0x87:  # TUPLE3
            stack[-3:] = [(stack[-3], stack[-2], stack[-1])]
        elif opcode == 0x52:  # REDUCE
            arguments = stack.pop()
            callee = stack[-1]
            if type(callee) is not Constructor or type(arguments) is not tuple:
                raise ValueError("it calls something that is not a class")
            value = stack[-1] = callee.build(budget, *arguments)
            # An unfinished value takes its callee's place in the count; an array uses up its class.
            if type(value) is not Unfinished or arguments[0] is NDARRAY:
                loose -= 1
        elif opcode == 0x4A:  # BININT
            stack.append(_I32(data, at)[0])
            at += 4
        elif opcode == 0x93:  # STACK_GLOBAL
            name = stack.pop()
            stack[-1] = find(stack[-1], name)
            loose += 1
        elif opcode == 0x62:  # BUILD
            state = stack.pop()
            unfinished = stack[-1]
            if type(unfinished) is not Unfinished:
                raise ValueError(f"it sets the state of a finished {type(unfinished).__name__}")
            value = stack[-1] = unfinished.finish(budget, unfinished.spec, state)
            for key in unfinished.memo_keys:
                memo[key] = value
            loose -= 1
        elif opcode == 0x88 or opcode == 0x89:  # NEWTRUE, NEWFALSE
            stack.append(opcode == 0x88)
        elif opcode in _SIZED:
            width, make = _SIZED[opcode]
            start = at + width
            at = start + int.from_bytes(data[at:start], "little")
            if at > len(data):
                raise ValueError("a value runs past its end")
            stack.append(make(view[start:at]))
        elif opcode == 0x86:  # TUPLE2
            stack[-2:] = [(stack[-2], stack[-1])]
        elif opcode == 0x4D:  # BININT2
            stack.append(_U16(data, at)[0])
            at += 2
        elif opcode == 0x47:  # BINFLOAT
            stack.append(_F64(data, at)[0])
            at += 8
        elif opcode == 0x5D:  # EMPTY_LIST
            stack.append([])
        elif opcode == 0x65:  # APPENDS
            items = stack
            stack = marked.pop()
            list.extend(stack[-1], items)  # unbound, so that any other type is a TypeError
        elif opcode == 0x61:  # APPEND
            value = stack.pop()
            list.append(stack[-1], value)
        elif opcode == 0x7D:  # EMPTY_DICT
            stack.append({})
        elif opcode == 0x75:  # SETITEMS
            items = stack
            stack = marked.pop()
            _set_items(budget, stack[-1], items)
        elif opcode == 0x80:  # PROTO
            if data[at] > 5:
                raise FormatError(f"pickle protocol {data[at]} is not supported")
            at += 1
        elif opcode == 0x95:  # FRAME
            at += 8
        elif opcode == 0x2E:  # STOP
            if marked or len(stack) != 1:
                raise ValueError("it stops before its value is whole")
            if loose:
                raise refusal("a class or function as a value")
            return stack[0]
        elif opcode in _LINES:
            line, at = _line(data, at)
            stack.append(_LINES[opcode](line))
        elif opcode == 0x63 or opcode == 0x69:  # GLOBAL, INST
            module, at = _line(data, at)
            name, at = _line(data, at)
            stack.append(find(module.decode(), name.decode()))
            loose += 1
        else:
            stack = _run_rare(opcode, budget, stack, marked)


def _run_rare(opcode: int, budget: Budget, stack: list[Any], marked: list[list[Any]]) -> list[Any]:
    """Run an opcode that has no argument, and return the stack that is then on top."""
    code = bytes([opcode])
    if code == pickle.EMPTY_TUPLE:
        stack.append(())
    elif code == pickle.EMPTY_SET:
        stack.append(set())
    elif code == pickle.SETITEM:
        _set_items(budget, stack[-3], stack[-2:])
        del stack[-2:]
    elif code == pickle.POP and stack:
        stack.pop()
    elif code in (pickle.POP, pickle.POP_MARK):
        stack = marked.pop()
    elif code == pickle.LIST:
        items, stack = stack, marked.pop()
        stack.append(items)
    elif code == pickle.DICT:
        items, stack = stack, marked.pop()
        stack.append({})
        _set_items(budget, stack[-1], items)
    elif code == pickle.FROZENSET:
        items, stack = stack, marked.pop()
        budget.check_keys(items)
        stack.append(frozenset(items))
    elif code == pickle.ADDITEMS:
        items, stack = stack, marked.pop()
        budget.check_keys(items)
        set.update(stack[-1], items)
    elif code in (
        pickle.NEWOBJ,
        pickle.NEWOBJ_EX,
        pickle.OBJ,
        pickle.EXT1,
        pickle.EXT2,
        pickle.EXT4,
    ):
        raise refusal("an instance of a class")
    elif code in (pickle.PERSID, pickle.BINPERSID, pickle.NEXT_BUFFER):
        raise FormatError("the pickle refers to data that is stored outside it")
    else:
        raise ValueError(f"it has the unknown opcode {opcode:#04x}")
    return stack


def _set_items(budget: Budget, target: Any, items: list[Any]) -> None:
    keys = items[::2]
    budget.check_keys(keys)
    dict.update(target, zip(keys, items[1::2], strict=True))


def _line(data: bytes, at: int) -> tuple[bytes, int]:
    end = data.find(b"\n", at)
    if end < 0:
        raise ValueError("a line runs past its end")
    return data[at:end], end + 1


def _memo_key(data: bytes, at: int, as_text: bool) -> tuple[int, int]:
    if not as_text:
        return _U32(data, at)[0], at + 4
    line, at = _line(data, at)
    return int(line), at
