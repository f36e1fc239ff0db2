"""From a kernel's code to machine code in this process."""

import ctypes
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from .. import cache
from .frame import Frame
from .machine import host

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_lock = threading.Lock()


class Kernel(NamedTuple):
    address: int
    function: Any
    scratch_size: int  # in elements
    itemsize: int
    engine: Any  # owns the memory at the address


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(host().name, host().features, opt=2, jit=True)


def _compile(frame: Frame) -> bytes:
    frame.code.builder.ret_void()
    machine = _target_machine()
    frame.code.module.triple = machine.triple
    frame.code.module.data_layout = str(machine.target_data)
    module = llvm.parse_assembly(str(frame.code.module), llvm.create_context())
    module.verify()
    # The code is already vectorised and scheduled. A full pipeline would take ten times as long,
    # and would hoist broadcasts out of loops only to spill them.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    sizes = frame.scratch_size.to_bytes(7) + frame.code.itemsize.to_bytes(1)
    return sizes + machine.emit_object(module)


def load_kernel(name: object, build: Callable[[], Frame]) -> Kernel:
    """What ``build`` writes, from the cache if it holds a kernel of this ``name``."""
    generator = cache.source_digest(Path(__file__).parents[1]), llvmlite.__version__
    key = generator, host(), name
    with _lock:
        stored = cache.load(key) or cache.store(key, _compile(build()))
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        code = stored[8:]
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        address = engine.get_function_address("kernel")
    return Kernel(
        address, _SIGNATURE(address), int.from_bytes(stored[:7]), stored[7], (engine, code)
    )
