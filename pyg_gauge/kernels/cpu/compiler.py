"""From a kernel's code to machine code in this process."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from .. import cache
from ..threads import compiling
from .code import Code
from .frame import Frame
from .machine import host

_KERNELS = Path(__file__).parents[1]


class Kernel(NamedTuple):
    """As the :class:`~.frame.Preamble` of a block has it."""

    address: int
    scratch_bytes: int
    itemsize: int


_loaded: list[Any] = []  # the engines that own the memory at the kernels' addresses


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(host().triple)
    return target.create_target_machine(host().name, host().features, opt=2, jit=True)


def _compile(code: Code, scratch_bytes: int) -> bytes:
    code.builder.ret_void()
    machine = _target_machine()
    code.module.triple = machine.triple
    code.module.data_layout = str(machine.target_data)
    module = llvm.parse_assembly(str(code.module), llvm.create_context())
    module.verify()
    # The code is already vectorised and scheduled. A full pipeline would take ten times as long,
    # and would hoist broadcasts out of loops only to spill them.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    sizes = scratch_bytes.to_bytes(7) + code.itemsize.to_bytes(1)
    return sizes + machine.emit_object(module)


def load_code(name: object, build: Callable[[], tuple[Code, int]]) -> Kernel:
    """The function that ``build`` writes, and its scratch, from the cache if this ``name`` is."""
    with compiling:
        generator = [cache.source_digest(_KERNELS / folder) for folder in ("forms", "cpu")]
        key = generator, llvmlite.__version__, host(), name
        stored = cache.load(key) or cache.store(key, _compile(*build()))
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        machine_code = stored[8:]
        engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        engine.finalize_object()
        _loaded.append((engine, machine_code))
        return Kernel(engine.get_function_address("kernel"), int.from_bytes(stored[:7]), stored[7])


def load_kernel(name: object, build: Callable[[], Frame]) -> Kernel:
    def code_and_scratch() -> tuple[Code, int]:
        frame = build()
        return frame.code, frame.scratch_size * frame.code.itemsize

    return load_code(name, code_and_scratch)
