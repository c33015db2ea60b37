"""The parameters that notebooks share: their types, their defaults, and how they override a design."""

import ast
import datetime
import difflib
import inspect
import json
import os
import re
import reprlib
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from ..backends.device import Device
from ..backends.discovery import parse_name
from ..common import arguments
from ..common.install import BUNDLED, RESULTS, in_workspace
from ..common.status import say
from ..design.dataset import DEFAULT_DAY, SIZE_RANGES, Dataset, size_text
from ..design.design import Design
from ..design.program import DEFAULT_SEED
from ..designs.igneum import IGNEUM
from ..designs.loading import load_design
from .readers import PERCENT, is_empty, or_unset, real, several, whole
from .runner import Run

UNSET: Any = ""
_SETTINGS = (str, bytes, int, float, list, tuple, range, dict, datetime.date, np.ndarray, np.generic, Path, Design)
WORKING_BYTES = 2**29  # of a device's memory, beside the dataset and the cache: the hashes of the largest launch


def _flag(value: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(str(value).strip())
    except ValidationError:
        raise ValueError(f"must be true or false, not {reprlib.repr(value)}") from None


def _text(value: Any, info: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError(
            f"must be text, but arrived as {reprlib.repr(value)}, which may not be what was typed. "
            f"Pass it with -r {info.field_name} VALUE, or put it in quotes in YAML or Python"
        )
    return arguments.text("it", os.fspath(value))


def _seed(value: Any, info: Any) -> str | bytes:
    return value if isinstance(value, bytes) else _text(value, info)


def _place(value: Any, info: Any) -> str:
    typed = "" if value is None else _text(value, info).strip()
    return typed and str(in_workspace(typed))


def _day(value: Any, info: Any) -> str | bytes:
    return value.isoformat() if type(value) is datetime.date else _seed(value, info)


def warn_of_odd_day(day: str | bytes, design: Design) -> None:
    """A slip in a date silently keys another dataset. A design that sizes its own days reads them in its own way."""
    date = r"[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
    if isinstance(day, str) and not (design.schedule or design.day_sizes or re.fullmatch(date, day)):
        message = f"day {day!r} is not YYYY-MM-DD. It is used as typed, so it keys a different dataset from that date's"
        warnings.warn(message, stacklevel=2)


def _device(value: Any, info: Any) -> str:
    backend, index = parse_name(_text(value, info))
    return backend if index is None else f"{backend}:{index}"


def _design(value: Any) -> Design:
    try:
        return load_design("igneum" if value is None or is_empty(value) else value)
    except TypeError as error:
        raise ValueError(str(error)) from None


DesignPercent = Annotated[int | None, or_unset(PERCENT)]
DesignPercents = Annotated[tuple[int, ...] | None, or_unset(several(PERCENT))]
Flag = Annotated[bool, BeforeValidator(_flag)]
Text = Annotated[str, BeforeValidator(_text)]
OptionalText = Annotated[str, BeforeValidator(lambda value, info: "" if value is None else _text(value, info))]
# A file or folder, as an absolute path or empty. A stored run keeps its name alone.
Place = Annotated[str, BeforeValidator(_place), PlainSerializer(lambda path: Path(path).name)]
Seconds = Annotated[float, real(0, 600, "s")]


def _notebook_defaults(experiment: str) -> dict[str, Any]:
    """The literal values in the parameters cell of one of our notebooks."""
    path, defaults = BUNDLED / "notebooks" / f"{experiment}.ipynb", {}
    for cell in json.loads(path.read_bytes())["cells"] if path.exists() else ():
        for line in cell["source"] if "parameters" in cell["metadata"].get("tags", ()) else ():
            with suppress(SyntaxError, ValueError):  # a user may have saved any Python there
                match ast.parse(line).body:
                    case [
                        ast.AnnAssign(ast.Name(name), value=ast.expr() as value) | ast.Assign([ast.Name(name)], value)
                    ]:
                        defaults[name] = ast.literal_eval(value)
    return defaults


class SharedParameters(BaseModel):
    """What every measuring notebook takes. Each experiment adds its own.

    A notebook's defaults stand in its parameters cell, where papermill and readers find them, and the class of the
    same `experiment` takes them from there. Those below serve experiments of your own.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_default=True, defer_build=True, arbitrary_types_allowed=True
    )
    experiment: ClassVar[str]

    design: Annotated[Design, BeforeValidator(_design), PlainSerializer(repr)] = IGNEUM
    seed: Annotated[str | bytes, BeforeValidator(_seed)] = DEFAULT_SEED
    day: Annotated[str | bytes, BeforeValidator(_day)] = DEFAULT_DAY
    dataset_log2: Annotated[int | None, or_unset(whole(*SIZE_RANGES["log2_words"]))] = UNSET
    closed_form: Annotated[bool | None, or_unset(BeforeValidator(_flag))] = UNSET
    device: Annotated[str, BeforeValidator(_device)] = "auto"
    run_name: OptionalText = ""
    results_dir: Text = RESULTS
    scheduler: OptionalText = ""

    _may_shrink: bool = False

    @classmethod
    def __pydantic_init_subclass__(cls, **settings: Any) -> None:
        if "experiment" in vars(cls) and cls.__module__.startswith("igneum_lab."):
            for name, default in _notebook_defaults(cls.experiment).items():
                if name in cls.model_fields:
                    cls.model_fields[name].default = default

    @classmethod
    def read(cls, namespace: Mapping[str, Any]) -> Self:
        """The parameters among a notebook's globals. A misspelt one is an error."""
        problems, design = [], IGNEUM
        try:
            parameters = cls(**{name: namespace[name] for name in cls.model_fields if name in namespace})
            design = parameters.design
        except ValidationError as error:
            for found in error.errors():
                cause = found["msg"].removeprefix("Value error, ")
                name = "".join(map(str, found["loc"][:1]))
                problems.append(cause if cause.startswith(name) else f"{name}: {cause}")
        problems = _complaints(namespace, cls.model_fields, design) + problems
        if problems:
            raise ValueError("\n".join(problems))
        return parameters

    @model_validator(mode="after")
    def _check_the_day(self) -> Self:
        warn_of_odd_day(self.day, self.design)
        return self

    @model_validator(mode="after")
    def _meet_the_design(self) -> Self:
        self._may_shrink = self.dataset_log2 is None
        self._override(log2_words=self.dataset_log2, closed_form=self.closed_form)
        return self

    def _override(self, **fields: Any) -> None:
        """A parameter that is given changes the design, and so its digest. One that is unset takes its value."""
        changes = {name: value for name, value in fields.items() if value not in (None, getattr(self.design, name))}
        design = self.design.replace(**changes) if changes else self.design
        taken = {"dataset_log2" if name == "log2_words" else name: getattr(design, name) for name in fields}
        vars(self).update(taken, design=design)

    @property
    def dataset(self) -> Dataset:
        return self.design.dataset(self.day)

    def start(self) -> Run:
        """Start or resume the run. Unless `dataset_log2` was given, the dataset shrinks to fit a small card."""
        pd.set_option("display.html.use_mathjax", False)  # a seed with dollar signs is not a formula
        pd.set_option("display.max_colwidth", 400)  # room for a failed row's bisect command
        where = {name: getattr(self, name) for name in ("device", "run_name", "results_dir", "scheduler")}
        run = Run(self.experiment, parameters=self.model_dump(exclude=set(where)), **where)
        if self._may_shrink and run.machine["backend"] != "cpu":
            wanted, fitting = self.dataset, run.ask(_fitting_size, dataset=self.dataset)
            if fitting < wanted.log2_words:
                self._override(log2_words=fitting)
                say(
                    f"{run.machine['device_model']} has no room for a dataset of {size_text(4 * wanted.words)}, so "
                    f"this run takes {size_text(4 << fitting)} (dataset_log2 {fitting}). Its rates may be higher."
                )
        return run


def _fitting_size(device: Device, dataset: Dataset) -> int:
    """The largest log2 size, up to the dataset's own, that the device has room to mine over."""
    device.release()
    beside = min(WORKING_BYTES, device.max_buffer // 2) + 4 * dataset.cache_words * dataset.has_cache
    room = min(device.max_buffer, device.free_memory() - beside)
    fitting = (max(0, room) // 4).bit_length() - 1
    return fitting if 4 * dataset.words > room and fitting >= SIZE_RANGES["log2_words"][0] else dataset.log2_words


class _Cell(NamedTuple):
    """What a cell that has run did with names."""

    assigned: list[str]
    used: set[str]
    injected: bool = False  # by papermill

    @classmethod
    def parse(cls, source: str) -> "_Cell":
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError):  # the history keeps cells that never ran
            return cls([], set())

        def names(part: ast.AST, context: type) -> list[str]:
            return [node.id for node in ast.walk(part) if isinstance(node, ast.Name) and isinstance(node.ctx, context)]

        assignments = [statement for statement in tree.body if isinstance(statement, ast.Assign | ast.AnnAssign)]
        assigned = [name for statement in assignments for name in names(statement, ast.Store)]
        return cls(assigned, set(names(tree, ast.Load)), source.startswith("# Parameters\n"))


def _complaints(namespace: Mapping[str, Any], parameters: Collection[str], design: Design) -> list[str]:
    """A sentence for each name that was meant as a parameter, and is none."""
    fields = {*design.numbers, *inspect.signature(design.generator).parameters} - {"draw"}
    complaints = []
    for name, meant in _misspelt(namespace, parameters, fields).items():
        if name in fields and not (name == "log2_words" and meant):
            cure = f"it is a field of the design, so give design = ig.load_design(...).replace({name}=...)."
        else:
            cure = f"did you mean {meant}?" if meant else f"it takes {', '.join(parameters)}."
        complaints.append(
            f"{name} is not a parameter of this notebook; {cure} "
            "Correct or remove it, and run the parameters cell again"
        )
    return complaints


def _misspelt(namespace: Mapping[str, Any], parameters: Collection[str], fields: set[str]) -> dict[str, str | None]:
    """Each wrong name, and the parameter that it is close to.

    A notebook's globals outlive their cure, so this replays IPython's history of cells. A wrong name is forgotten
    once the parameters cell runs again, the right name is set, or some code uses it as a variable.
    """
    cells = [_Cell.parse(source) for source in namespace.get("In", ())]
    if "In" not in namespace and "__builtins__" not in namespace:  # a script's own dict of parameters
        cells = [_Cell(list(namespace), set())]
    found: dict[str, str | None] = {}
    from_papermill: list[str] = []
    for cell in cells:
        is_main = not cell.injected and len(set(cell.assigned) & set(parameters)) >= len(parameters) / 3
        cured = set(found) if is_main else set(from_papermill) if cell.injected else cell.used - set(from_papermill)
        found = {name: meant for name, meant in found.items() if name not in cured and meant not in cell.assigned}
        unknown = [name for name in cell.assigned if name not in parameters and name in namespace]
        if cell.injected:
            from_papermill = unknown
            found |= {name: _closest(name, parameters, 0.6) for name in unknown}
            continue
        settings = [name for name in unknown if name not in cell.used and isinstance(namespace[name], _SETTINGS)]
        only_settings = all(name in cell.used or name in settings for name in unknown)
        for name in settings:
            meant = _closest(name, parameters, 0.75 if is_main or len(name) <= 4 else 0.8)
            is_field = name in fields and (is_main or only_settings)
            if is_field or (meant and (is_main or _is_slip(name, meant, namespace, only_settings))):
                found[name] = meant
    return found


def _closest(name: str, parameters: Collection[str], cutoff: float) -> str | None:
    if name == "log2_words" and "dataset_log2" in parameters:
        return "dataset_log2"
    swapped = [parameter for parameter in parameters if sorted(parameter) == sorted(name.lower())]
    return next(iter(swapped or difflib.get_close_matches(name.lower(), parameters, 1, cutoff)), None)


def _is_slip(name: str, parameter: str, namespace: Mapping[str, Any], only_settings: bool) -> bool:
    """Outside the parameters cell, `speed` and `nonce` may be the user's own: their cell and their values decide."""
    may_be_a_word = len(name) <= 5 or parameter in name or parameter == name + "s"
    if not may_be_a_word or sorted(name.lower()) == sorted(parameter):
        return True
    wants_text = isinstance(namespace.get(parameter), str) and namespace[parameter] != UNSET
    return only_settings and (isinstance(namespace[name], str | Design) or not wants_text)
