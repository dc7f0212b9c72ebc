"""Work on its way to another process, and errors on their way back."""

from __future__ import annotations

import contextlib
import pickle
import sys
import traceback
from typing import Any

from fastio._base.extras import imported
from fastio._storage.remote.secrets import sending


def pickled(value: Any) -> bytes:
    """With its secrets. Lambdas, and whatever the main script defines, go by value."""
    try:
        with sending():
            return imported("cloudpickle").dumps(value, 5)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(
            f"the function or the dataset can't go to another process: {error}; have the function"
            " make that object itself, or run it here, with jobs=1 and no executor"
        ) from error


def add_note(error: BaseException, note: str) -> None:
    """Says more of an error whose type is not ours to change."""
    if sys.version_info >= (3, 11):
        error.add_note(note)
    elif isinstance(error, OSError) and error.strerror:
        error.strerror += f"\n{note}"
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]}\n{note}",)
    else:
        error.args += (note,)


class WorkerError(Exception):
    """The cause of an error that a worker raised. Its text is the traceback there."""


class Failure:
    """An error that keeps its type and its traceback through any pickler."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        error, kind = self.error, type(self.error)
        # Many errors don't survive pickling: they hold a socket, or their __init__ takes other
        # arguments than it passes on. So plainer forms go along, and the first that loads is used.
        forms = []
        for form in (
            error,
            (kind, error.args, vars(error)),
            (kind, (str(error),), {"__notes__": getattr(error, "__notes__", [])}),
        ):
            with contextlib.suppress(Exception):
                forms.append(pickled(form))
        text = "".join(traceback.format_exception(error))
        return _arrived, (forms, str(error), text)


def _arrived(forms: list[bytes], message: str, text: str) -> Failure:
    error: BaseException = RuntimeError(message)
    for form in forms:
        with contextlib.suppress(Exception):
            error = _error_of(pickle.loads(form))
            if str(error) == message:
                break
    error.__cause__ = WorkerError(f"\n{text}".rstrip())
    return Failure(error)


def _error_of(form: Any) -> BaseException:
    if isinstance(form, BaseException):
        return form
    kind, arguments, attributes = form
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(attributes)
    return error
