"""Just enough of a language over llvmlite to write vector loops in."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from . import machine

INT = ir.IntType(64)
INT32 = ir.IntType(32)
POINTER = ir.PointerType()


def real_type(itemsize: int) -> Any:
    return ir.FloatType() if itemsize == 4 else ir.DoubleType()


class Value:
    """An integer, a float or a vector of either."""

    def __init__(self, code: "Code", value: Any) -> None:
        self.code, self.ir = code, value

    @property
    def _is_integer(self) -> bool:
        return isinstance(getattr(self.ir.type, "element", self.ir.type), ir.IntType)

    def _apply(self, operation: str, other: "Value | float") -> "Value":
        right = other.ir if isinstance(other, Value) else ir.Constant(self.ir.type, other)
        if self._is_integer:
            return Value(self.code, getattr(self.code.builder, operation)(self.ir, right))
        # Fused multiply-adds are allowed, but no reordering: sums keep the order written here.
        emit = getattr(self.code.builder, f"f{operation}")
        return Value(self.code, emit(self.ir, right, flags=["contract"]))

    def __add__(self, other: "Value | float") -> "Value":
        return self._apply("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._apply("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._apply("mul", other)

    def __floordiv__(self, other: "Value | int") -> "Value":
        return self._apply("udiv", other)

    def __mod__(self, other: "Value | int") -> "Value":
        return self._apply("urem", other)

    def __or__(self, other: "Value") -> "Value":
        return self._apply("or_", other)

    def __and__(self, other: "Value") -> "Value":
        return self._apply("and_", other)

    def __invert__(self) -> "Value":
        return Value(self.code, self.code.builder.not_(self.ir))

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._apply("div", other)

    def __neg__(self) -> "Value":
        return Value(self.code, self.code.builder.fneg(self.ir))

    def compare(self, relation: str, other: "Value") -> "Value":
        """As in Python, only ``!=`` holds for NaN."""
        builder = self.code.builder
        emit = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        emit = builder.icmp_signed if self._is_integer else emit
        return Value(self.code, emit(relation, self.ir, other.ir))

    def select(self, if_true: "Value", if_false: "Value") -> "Value":
        return Value(self.code, self.code.builder.select(self.ir, if_true.ir, if_false.ir))

    def minimum(self, other: "Value") -> "Value":
        return self.compare("<", other).select(self, other)

    def maximum(self, other: "Value") -> "Value":
        return self.compare(">", other).select(self, other)

    def choose(self, if_true: "Pointer", if_false: "Pointer") -> "Pointer":
        address = self.code.builder.select(self.ir, if_true.ir, if_false.ir)
        return Pointer(self.code, address, if_true.element)

    def convert(self, kind: Any) -> "Value":
        """An integer that is not negative, in another width."""
        builder = self.code.builder
        emit = builder.zext if kind.width > self.ir.type.width else builder.trunc
        return Value(self.code, emit(self.ir, kind))

    def to_real(self) -> "Value":
        """From an integer, or from floats of either width, to those of this code."""
        builder, real, kind = self.code.builder, self.code.real, self.ir.type
        if self._is_integer:
            return Value(self.code, builder.sitofp(self.ir, real))
        emit = builder.fpext if self.code.itemsize == 8 else builder.fptrunc
        return Value(self.code, emit(self.ir, ir.VectorType(real, kind.count)))

    def shuffle(self, other: "Value", order: Sequence[int]) -> "Value":
        mask = ir.Constant(ir.VectorType(INT32, len(order)), list(order))
        return Value(self.code, self.code.builder.shuffle_vector(self.ir, other.ir, mask))

    def splat(self, lanes: int) -> "Value":
        empty = ir.Constant(ir.VectorType(self.ir.type, 1), ir.Undefined)
        one = Value(self.code, self.code.builder.insert_element(empty, self.ir, INT32(0)))
        return one.shuffle(one, [0] * lanes)

    def sum_lanes(self) -> "Value":
        value = self
        while (half := value.ir.type.count // 2) > 0:
            value = value.shuffle(value, range(half)) + value.shuffle(value, range(half, 2 * half))
        return Value(self.code, self.code.builder.extract_element(value.ir, INT32(0)))


class Pointer:
    def __init__(self, code: "Code", value: Any, element: Any) -> None:
        self.code, self.ir, self.element = code, value, element

    def __add__(self, offset: Value | int) -> "Pointer":
        address = self.code.builder.gep(
            self.ir, [self.code.integer(offset).ir], source_etype=self.element
        )
        address.type = POINTER
        return Pointer(self.code, address, self.element)

    def of(self, element: Any) -> "Pointer":
        return Pointer(self.code, self.ir, element)

    def increment(self) -> Value:
        """Add one to an integer that threads share, and return what it was."""
        return Value(self.code, self.code.builder.atomic_rmw("add", self.ir, INT(1), "acq_rel"))

    def load(self, lanes: int | None = None, mask: Value | None = None) -> Value:
        """Load one element, or a vector that is zero outside ``mask``."""
        code = self.code
        kind = self.element if lanes is None else ir.VectorType(self.element, lanes)
        if mask is None:
            return Value(code, code.builder.load(self.ir, align=4, typ=kind))
        name = f"llvm.masked.load.v{lanes}{self.element.intrinsic_name}.p0"
        zero = ir.Constant(kind, None)
        return Value(code, code.intrinsic(name, kind, self.ir, INT32(4), mask.ir, zero))

    def store(self, value: Value, mask: Value | None = None) -> None:
        if mask is None:
            self.code.builder.store(value.ir, self.ir, align=4)
        else:
            name = f"llvm.masked.store.v{value.ir.type.count}{self.element.intrinsic_name}.p0"
            self.code.intrinsic(name, ir.VoidType(), value.ir, self.ir, INT32(4), mask.ir)

    def prefetch(self) -> None:
        """Ask for this line in the second-level cache. Any address is safe."""
        self.code.intrinsic("llvm.prefetch.p0", ir.VoidType(), self.ir, *map(INT32, (0, 2, 1)))


class Lanes:
    """One step of a loop over ``channels``: ``count`` of them, from ``start`` on."""

    def __init__(self, code: "Code", channels: Value | int, count: int, start: Value) -> None:
        self.code, self.channels, self.count, self.start = code, channels, count, start

    def mask(self, dim: int = 1, part: int = 0) -> Value | None:
        """The valid lanes of vector ``part``, where each channel takes ``dim`` elements."""
        if isinstance(self.channels, int) and self.channels % self.count == 0:
            return None
        code = self.code
        left = (code.integer(self.channels) - self.start) * dim - part * self.count
        limit = left.convert(INT32).splat(self.count)
        ramp = Value(code, ir.Constant(limit.ir.type, list(range(self.count))))
        return ramp.compare("<", limit)

    def constant(self, value: float) -> Value:
        return self.code.constant(float(value), self.count)

    def read(self, row: Pointer) -> Value:
        """These channels of a tensor's row."""
        return (row + self.start).load(self.count, self.mask())

    def write(self, row: Pointer, value: Value) -> None:
        (row + self.start).store(value, self.mask())

    def load(self, scratch: Pointer) -> Value:
        """These channels of a row that is padded to whole vectors."""
        return (scratch + self.start).load(self.count)

    def store(self, scratch: Pointer, value: Value) -> None:
        (scratch + self.start).store(value)


class Code:
    """One function under construction."""

    def __init__(self, module: Any, itemsize: int, name: str, parameters: Sequence[Any]) -> None:
        self.module, self.itemsize = module, itemsize
        self.vector = machine.host().vector_bytes // itemsize  # the elements in a register
        self.real = real_type(itemsize)
        self.function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), name)
        self.function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._subroutines: dict[Hashable, Any] = {}

    def integer(self, value: Value | int) -> Value:
        return value if isinstance(value, Value) else Value(self, INT(value))

    def pointer(self, address: Value, element: Any) -> Pointer:
        return Pointer(self, self.builder.inttoptr(address.ir, POINTER), element)

    def constant(self, value: float | Sequence[float], lanes: int | None = None) -> Value:
        if lanes is None:
            return Value(self, ir.Constant(self.real, value))
        values = value if isinstance(value, Sequence) else [value] * lanes
        return Value(self, ir.Constant(ir.VectorType(self.real, lanes), list(values)))

    def table(self, values: Sequence[int]) -> Pointer:
        kind = ir.ArrayType(INT, len(values))
        table = ir.GlobalVariable(self.module, kind, self.module.get_unique_name("table"))
        table.initializer, table.global_constant = kind(list(values)), True
        table.linkage = "internal"
        return Pointer(self, table, INT) + 0

    def local(self, element: Any, count: int) -> Pointer:
        """Stack memory, which ends up in registers if it is only indexed by constants."""
        with self.builder.goto_entry_block():
            self.builder.position_at_start(self.function.entry_basic_block)
            memory = self.builder.alloca(ir.ArrayType(element, count))
        memory.align, memory.type = 64, POINTER
        return Pointer(self, memory, element)

    def intrinsic(self, name: str, result: Any, *arguments: Any) -> Any:
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [a.type for a in arguments]), name)
        return self.builder.call(self.module.globals[name], arguments)

    def call_address(
        self, address: Value, *arguments: Value | Pointer, returns: Any = None
    ) -> Value:
        kind = ir.FunctionType(returns or ir.VoidType(), [each.ir.type for each in arguments])
        function = self.builder.inttoptr(address.ir, kind.as_pointer())
        return Value(self, self.builder.call(function, [each.ir for each in arguments]))

    def call(self, key: Hashable, body: Callable[..., None], *arguments: Value | Pointer) -> None:
        """Call ``body(code, *arguments)`` as a subroutine, which is built once for each key."""
        if key not in self._subroutines:
            name = self.module.get_unique_name("subroutine")
            inner = Code(self.module, self.itemsize, name, [a.ir.type for a in arguments])
            inner.function.linkage = "internal"
            inner_arguments = [
                Pointer(inner, p, a.element) if isinstance(a, Pointer) else Value(inner, p)
                for a, p in zip(arguments, inner.function.args, strict=True)
            ]
            body(inner, *inner_arguments)
            inner.builder.ret_void()
            self._subroutines[key] = inner.function
        self.builder.call(self._subroutines[key], [a.ir for a in arguments])

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        head, body, end = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(condition().ir, body, end)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(head)
        self.builder.position_at_end(end)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        counter = self.local(INT, 1)
        counter.store(self.integer(start))
        with self.repeat(lambda: counter.load().compare("<", self.integer(stop))):
            current = counter.load()
            yield current
            counter.store(current + step)

    @contextmanager
    def over_channels(self, channels: int, registers: int = 1) -> Iterator[Lanes]:
        """Steps of one vector register, or of several where the channels fill them."""
        count = machine.lanes(channels, self.itemsize)
        count *= registers if channels % (registers * count) == 0 else 1
        if channels <= count:
            yield Lanes(self, channels, count, self.integer(0))
        else:
            with self.loop(0, channels, count) as start:
                yield Lanes(self, channels, count, start)

    def over_columns(self, count: Value) -> Iterator[Lanes]:
        """As :meth:`over_channels`, for a count that is known only when the kernel runs.

        The caller's ``for`` body is emitted twice: for whole vectors, and for the rest.
        """
        whole = count // self.vector * self.vector
        with self.loop(0, whole, self.vector) as start:
            yield Lanes(self, self.vector, self.vector, start)
        with self.when(whole.compare("<", count)):
            yield Lanes(self, count, self.vector, whole)

    @contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        if condition is None:
            yield
        else:
            with self.builder.if_then(condition.ir):
                yield

    def clear(self, memory: Pointer, count: Value | int, value: float = 0.0) -> None:
        """Set ``count`` elements, and the rest of the last vector."""
        with self.loop(0, count, self.vector) as i:
            (memory + i).store(self.constant(value, self.vector))
