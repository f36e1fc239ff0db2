"""Finding a form by the string that an op call carries."""

import ast
import base64
import zlib
from typing import Any

import torch

from . import kinds, parts
from .kinds import FORMS, Form

_CONSTRUCTORS = {
    each.__name__: each
    for each in (
        *(kinds.EdgeProduct, kinds.Mixing, kinds.MixedProduct),
        *(parts.Operand, parts.Index, parts.Segment, parts.Path, parts.Term, parts.Slot),
        *(parts.Block, parts.Link, parts.Coupling),
    )
}


def find(key: str) -> Form:
    """The form with this key, or the one that :func:`spell_out` made it from."""
    if key not in FORMS:
        text = zlib.decompress(base64.b64decode(key)).decode()
        FORMS[key] = FORMS[_build(ast.parse(text, mode="eval").body).key]
    return FORMS[key]


@torch.compiler.assume_constant_result
def spell_out(key: str) -> str:
    """A key that holds its whole form, for a program that another process will load."""
    return base64.b64encode(zlib.compress(repr(FORMS[key]).encode())).decode()


def _build(node: ast.expr) -> Any:
    """Like ``eval``, but it calls nothing except the parts of a form."""
    if isinstance(node, ast.Tuple):
        return tuple(map(_build, node.elts))
    if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in _CONSTRUCTORS:
        named = {str(each.arg): _build(each.value) for each in node.keywords}
        return _CONSTRUCTORS[name](*map(_build, node.args), **named)
    return ast.literal_eval(node)
