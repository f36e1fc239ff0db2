"""Seeded random forms, and their definition as one number, which autograd turns into an oracle."""

import random
from typing import NamedTuple

import torch

from pyg_gauge.kernels import (
    Block,
    Coupling,
    EdgeProduct,
    Index,
    Link,
    MixedProduct,
    Mixing,
    Operand,
    Path,
    Segment,
    Slot,
    Term,
    use_backend,
)
from pyg_gauge.kernels.forms import block_offsets, weight_operand

CHANNELS = [1, 2, 3, 8, 16, 21, 48, 70]


def node_segments(rng, channels):
    segments = []
    for count in channels:
        dim = rng.randint(1, 8)
        basis = tuple(tuple(rng.gauss(0, 0.5) for _ in range(dim)) for _ in range(dim))
        segments.append(Segment(count, dim, rng.random() < 0.7, rng.choice([None, basis])))
    return tuple(segments)


def pick(rng, operands, i, segment):
    segment = 0 if operands[i].scalar else segment
    return Slot(i, segment, rng.randrange(operands[i].segments[segment].dim))


def polynomial(rng, operands, members, segment):
    slots = {tuple(pick(rng, operands, i, segment) for i in members) for _ in range(4)}
    return tuple(Term(rng.choice([1.0, -1.0, rng.gauss(0, 1)]), each) for each in sorted(slots))


def random_product(rng):
    channels = rng.sample(CHANNELS, 2)
    plain = tuple(Segment(count, 2, interleaved=False) for count in channels)
    operands = (
        Operand("x", Index.SENDER, node_segments(rng, channels)),
        Operand("out", Index.RECEIVER, node_segments(rng, channels)),
        Operand.scalars("geometry", Index.EDGE, 5),
        Operand("weight", Index.EDGE, plain),
        Operand("table", Index.LOOKUP, plain * 2, span=2),
        Operand.scalars("mix", Index.SHARED, 3),
    )
    paths = tuple(
        Path(
            channels[segment],
            (
                polynomial(rng, operands, (0, 1, 2), segment),
                polynomial(rng, operands, (3,), segment),
                polynomial(rng, operands, (4, 5), segment + rng.choice([0, 2])),
            ),
        )
        for segment in (0, 0, 1)
    )
    return EdgeProduct(operands, paths)


def random_row_product(rng):
    channels = rng.sample(CHANNELS, 2)
    operands = (
        *(Operand(name, Index.RECEIVER, node_segments(rng, channels)) for name in "abc"),
        Operand("weight", Index.SHARED, tuple(Segment(count) for count in channels)),
    )
    paths = (Path(channels[i], (polynomial(rng, operands, range(4), i),)) for i in (0, 1))
    return EdgeProduct(operands, tuple(paths))


def random_polynomial_product(rng):
    """Operands that a term holds several times or not at all, a mask, and a table by species."""
    channels = rng.sample(CHANNELS, 2)
    plain = tuple(Segment(count, 2, interleaved=False) for count in channels)
    operands = (
        Operand("x", Index.SENDER, node_segments(rng, channels), polynomial=True),
        Operand("out", Index.RECEIVER, node_segments(rng, channels)),
        Operand.scalars("geometry", Index.EDGE, 3, polynomial=True),
        Operand("table", Index.SPECIES, plain),
        Operand.scalars("own", Index.RECEIVER, 2, polynomial=True),
    )

    def mixed(segment, *choices):
        return sum((polynomial(rng, operands, each, segment)[:2] for each in choices), ())

    paths = tuple(
        Path(
            channels[segment],
            (
                mixed(segment, (0, 0, 1), (0, 1, 2, 2), (1,)),
                mixed(segment, (3, 4), (3, 0)),
                mixed(segment, (), (2,)),
            ),
            mask=mixed(segment, (0,), (2, 4)) if masked else None,
        )
        for segment, masked in ((0, False), (1, True))
    )
    return EdgeProduct(operands, paths)


def random_product_of(*indices):
    """Forms that lack an end or have no graph, such as a sum of edge rows."""

    def build(rng):
        channels = rng.sample(CHANNELS, 2)
        plain = tuple(Segment(count, 2, interleaved=False) for count in channels)
        operands = tuple(
            Operand(str(index), index, node_segments(rng, channels) if index.is_node else plain)
            for index in indices
        )
        members = range(len(operands))
        paths = (Path(channels[i], (polynomial(rng, operands, members, i),)) for i in (0, 1))
        return EdgeProduct(operands, tuple(paths))

    build.__name__ = "_".join(indices)
    return build


def dense_parts(rng):
    channels = [rng.sample(CHANNELS, 2) for _ in range(2)]
    operands = (
        Operand("x", Index.SENDER, node_segments(rng, channels[0])),
        Operand("out", Index.RECEIVER, node_segments(rng, channels[1])),
        Operand.scalars("geometry", Index.EDGE, 4),
        Operand.scalars("kind", Index.LOOKUP, 3),
    )
    pairs = [(0, 0), (0, 1), (1, 1), (1, 1)]
    blocks = tuple(Block(channels[0][a], channels[1][b], rng.uniform(0.1, 0.3)) for a, b in pairs)
    links = {
        (block, (pick(rng, operands, 0, a), pick(rng, operands, 1, b)))
        for block, (a, b) in enumerate(pairs)
        for _ in range(3)
    }
    return operands, blocks, sorted(links)


def random_mixing(rng):
    operands, blocks, links = dense_parts(rng)
    links = tuple(Link(*link, rng.choice([1, -1])) for link in links)
    return Mixing.between(operands[0].segments, operands[1].segments, blocks, links)


def random_species_mixing(rng):
    form = random_mixing(rng)
    left, right, _ = (operand.segments for operand in form.operands)
    return Mixing.between(left, right, form.blocks, form.links, Index.SPECIES)


def random_mixed_product(rng):
    operands, blocks, links = dense_parts(rng)
    couplings = tuple(Coupling(*link, polynomial(rng, operands, (2, 3), 0)) for link in links)
    return MixedProduct((*operands, weight_operand(blocks)), blocks, couplings)


BUILDERS = [
    *(random_product, random_row_product, random_mixing, random_mixed_product),
    *(random_polynomial_product, random_species_mixing),
    random_product_of(Index.EDGE, Index.RECEIVER, Index.SHARED),
    random_product_of(Index.SENDER, Index.EDGE, Index.RECEIVER),
    random_product_of(Index.SENDER, Index.EDGE, Index.LOOKUP),
    random_product_of(Index.EDGE, Index.EDGE, Index.LOOKUP),
    random_product_of(Index.RECEIVER, Index.RECEIVER, Index.SPECIES),
]


class Case(NamedTuple):
    form: object
    tensors: list
    edge_index: torch.Tensor | None
    lookup: torch.Tensor | None
    species: torch.Tensor | None

    def to(self, device, dtype):
        indices = (None if t is None else t.to(device) for t in self[2:])
        return Case(self.form, [t.to(device, dtype) for t in self.tensors], *indices)

    def partials(self, wanted):
        op = torch.ops.pyg_gauge.partials
        return op(self.form.key, wanted, self.edge_index, self.lookup, self.tensors, self.species)

    def portable_partials(self, wanted):
        with use_backend("torch"):
            return self.partials(wanted)


def random_case(builder, seed, batch=(), senders=37, receivers=59, edges=200):
    form = builder(random.Random(seed))
    rows = {
        Index.SENDER: (*batch, senders),
        Index.RECEIVER: (*batch, receivers),
        Index.EDGE: (edges,),
        Index.LOOKUP: (7,),
        Index.SPECIES: (4,),
        Index.SHARED: (),
    }
    tensors = [torch.randn(*rows[o.index], o.width, dtype=torch.float64) for o in form.operands]
    edge_index = torch.stack([torch.randint(n, (edges,)) for n in (senders, receivers)])
    indices = edge_index, torch.randint(6, (edges,)), torch.randint(3, (receivers,))
    needed = form.needs_graph, Index.LOOKUP in form.indices, Index.SPECIES in form.indices
    return Case(form, tensors, *(t if n else None for t, n in zip(indices, needed, strict=True)))


def form_value(form, tensors, edge_index, lookup, species):
    def read(slot):
        operand, rows = form.operands[slot.operand], tensors[slot.operand]
        if operand.index is Index.LOOKUP:
            rows = torch.cat([rows[lookup + i] for i in range(operand.span)], dim=-1)
        elif operand.index is Index.SPECIES:
            rows = rows[species if edge_index is None else species[edge_index[1]]]
        elif operand.index.is_node and edge_index is not None:
            rows = rows[..., edge_index[int(operand.index is Index.RECEIVER)], :]
        segment = operand.segments[slot.segment]
        rows = rows[..., operand.offsets[slot.segment] : operand.offsets[slot.segment + 1]]
        if segment.interleaved:
            fields = rows.unflatten(-1, (segment.channels, segment.dim))
        else:
            fields = rows.unflatten(-1, (segment.dim, segment.channels)).mT
        if segment.basis is not None:
            fields = fields @ fields.new_tensor(segment.basis).T
        return fields[..., slot.component]

    def evaluate(terms):
        total = 0
        for value, slots in terms:
            for slot in slots:
                value = value * read(slot)
            total = total + value
        return total

    def dense(block, slots):
        rows, columns, scale = form.blocks[block]
        start = block_offsets(form.blocks)[block]
        weight = tensors[-1] if species is None else tensors[-1][species]
        matrix = weight[..., start : start + rows * columns].unflatten(-1, (rows, columns))
        return scale * (read(slots[0])[..., None, :] @ matrix)[..., 0, :] * read(slots[1])

    if isinstance(form, Mixing):
        return sum(link.sign * dense(link.block, link.slots).sum() for link in form.links)
    if isinstance(form, MixedProduct):
        return sum((evaluate(c.scalars) * dense(c.block, c.slots)).sum() for c in form.couplings)
    total = 0
    for path in form.paths:
        value = 1
        for factor in path.factors:
            value = value * evaluate(factor)
        if path.mask is not None:
            value = value * (evaluate(path.mask) > 0)
        total = total + value.sum()
    return total


def expected_partials(case):
    tensors = [tensor.detach().requires_grad_() for tensor in case.tensors]
    value = form_value(case.form, tensors, *case[2:])
    return torch.autograd.grad(value, tensors, materialize_grads=True)
