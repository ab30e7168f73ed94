"""Programs from hypothesis.

It draws a gene for each op, and so decides a program's length and which of its ops are alike.
Drawing each field instead takes longer than running the program does.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from c10d_cts.conformance.programs.exactness import BITWISE
from c10d_cts.conformance.programs.model import CONTIGUOUS, DENSE, P2P, STRIDED, Op, Program, Route
from c10d_cts.conformance.support.collectives import COLLECTIVES, CORE_OPS, REDUCTIONS

_GENE_BYTES = 13
_DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8")
_SHAPES = ((1,), (2,), (3,), (4,), (7,), (12,), (33,), (2, 3), (4, 2), (257,), (3, 5, 7))
_ROOMY_SHAPES = ((2, 3), (4, 3), (2, 3, 2, 2), (4, 2, 3, 5))
_RARE_SHAPES = ((), (0,), (2, 0), (1031,), (4096,), (16_385,), (70_001,))


class Theme(NamedTuple):
    """The weight of each family of ops, and the odds of each trait."""

    collectives: float = 6
    sends: float = 2
    batches: float = 2
    barriers: float = 1
    group_changes: float = 0.4
    layout: float = 0.05
    in_flight: float = 0.4
    ending: float = 0.05
    form: float = 0.05
    feed: float = 0.3
    late: float = 0.04
    focus: int = 0
    """Each program has only so many kinds of collective, so that they meet again."""


THEMES = {
    "layouts": Theme(sends=1, batches=1, group_changes=0, layout=0.7, ending=0, form=0),
    "mixed": Theme(),
    "groups": Theme(collectives=4, group_changes=3, focus=3),
    "messages": Theme(collectives=2, sends=4, batches=4, barriers=2, late=0.1, focus=2),
    "chains": Theme(feed=0.9, form=0.15, focus=4),
    "waits": Theme(in_flight=0.9, ending=0.3, late=0.1, focus=3),
}


def sketches(
    size: int, themes: Sequence[Theme], seed: str, *, per_theme: int, length: range = range(6, 15)
) -> Iterator[Program]:
    """Without end, and not yet legal. The same arguments give the same programs."""
    for turn, theme in enumerate(itertools.cycle(themes)):
        for number, genes in enumerate(_genomes(f"{seed}/{turn}", per_theme, length)):
            # Hypothesis varies one example many times. The salt makes each a new program.
            yield _expressed(genes, f"{seed}/{turn}/{number}".encode(), size, theme)


def overlapping(sketch: Program, overlap: str) -> Program:
    """The sketch after some ops that have this overlap, with a late rank to make it last."""
    rng, size = random.Random(sketch.seed), sketch.size
    first, _, then = overlap.partition("-then-")
    kinds = {"collective": [*COLLECTIVES, "barrier"], "p2p": list(P2P)}
    kinds["other-group"] = kinds["collective"] + 4 * kinds["p2p"]
    opening = [Op("new_group", 1), Op("barrier", 1), Op("barrier")]
    for number in range(2):
        held = _op(rng, rng.choice(kinds[first]), size, Theme(feed=0))
        opening.append(held._replace(group=0, wait=3, late=rng.randrange(size) if number else -1))
    other = _op(rng, rng.choice(kinds.get(then, [then])), size, Theme(feed=0))
    group = {"other-group": 1, "destroy_group": 1, "new_group": 2}.get(then, 0)
    return sketch._replace(ops=(*opening, other._replace(group=group), *sketch.ops))


def _genomes(seed: str, count: int, length: range) -> list[list[bytes]]:
    import hypothesis  # Late, since every run of the spec imports this module.
    from hypothesis import strategies

    gene = strategies.binary(min_size=_GENE_BYTES, max_size=_GENE_BYTES)
    drawn: list[list[bytes]] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategies.lists(gene, min_size=length[0], max_size=length[-1]))
    def collect(genes: list[bytes]) -> None:
        drawn.append(genes)

    collect()
    return drawn


def _expressed(genes: Sequence[bytes], salt: bytes, size: int, theme: Theme) -> Program:
    rng = random.Random(salt)
    collectives = rng.sample(list(COLLECTIVES), theme.focus or len(COLLECTIVES))
    kinds = [*collectives, "send", "batch", "barrier", "new_group", "destroy_group"]
    weights = [theme.collectives / len(collectives)] * len(collectives)
    weights += [theme.sends, theme.batches, theme.barriers]
    weights += [0.6 * theme.group_changes, 0.4 * theme.group_changes]
    seed = rng.randrange(1000)
    # Ops that share a tensor's form may meet in a cache or a pooled buffer.
    common: dict[str, Any] = {"dtype": rng.choice(_DTYPES), "shape": rng.choice(_SHAPES)}
    ops = []
    for at, gene in enumerate(genes):
        # Hypothesis pads with zeros. Other equal genes stay equal ops.
        rng.seed(salt + (gene if any(gene) else str(at).encode()))
        op = _op(rng, rng.choices(kinds, weights)[0], size, theme)
        is_plain = op.layouts == (CONTIGUOUS,) and not op.output_layout
        ops.append(op._replace(**common) if is_plain and rng.random() < 0.5 else op)
    return Program(size, tuple(ops), seed)


def _op(rng: random.Random, kind: str, size: int, theme: Theme) -> Op:
    def happens(odds: float) -> bool:
        return rng.random() < odds

    late = rng.randrange(size) if happens(theme.late) else -1
    if kind in ("new_group", "destroy_group"):
        members = rng.sample(range(size), max(1, size - rng.choice((0, 0, 1, 1, 1, 2))))
        return Op(kind, rng.choice((1, 1, 2)), tuple(members), late=late)
    layouts = [CONTIGUOUS, ""]
    shape: tuple[int, ...] = rng.choice(_RARE_SHAPES if happens(0.06) else _SHAPES)
    if happens(theme.layout):
        layout, shape = rng.choice((*DENSE, *STRIDED, "unaligned")), rng.choice(_ROOMY_SHAPES)
        layouts = rng.sample([layout, CONTIGUOUS], 2) if happens(0.3) else [layout, ""]
    rare_dtypes = ("complex64",) if kind in REDUCTIONS else ("complex64", "bool")
    return Op(
        kind,
        group=rng.choice((0, 1, 1, 2)),
        dtype=rng.choice(rare_dtypes if happens(0.05) else _DTYPES),
        shape=shape,
        layouts=(layouts[0],),
        output_layout=layouts[1],
        form=rng.choice(("uneven", "stacked")) if happens(2 * theme.form) else "",
        wide=happens(0.3),
        reduction=rng.choice((*BITWISE, "AVG") if happens(0.1) else ("SUM", "SUM", *CORE_OPS)),
        root=rng.randrange(size),
        by_group_rank=happens(0.1),
        routes=_routes(rng, size) if kind in P2P else (),
        order=rng.choice(("", "sends-first", "receives-first")),
        matching=rng.choice(("tags", "any_source")) if happens(0.25) else "",
        feed=rng.choice((1, 1, 1, 2, 3)) if happens(theme.feed) else 0,
        wait=rng.choice((1, 2, 2, 3, 4, 6)) if happens(theme.in_flight) else 0,
        ending=rng.choice(("poll", "twice", "completed", "future"))
        if happens(theme.ending)
        else "",
        late=late,
    )


def _routes(rng: random.Random, size: int) -> tuple[Route, ...]:
    if rng.random() < 0.4:
        ranks = rng.sample(range(size), size)
        return tuple(zip(ranks, ranks[1:] + ranks[:1], strict=True))
    return tuple((rng.randrange(size), rng.randrange(size)) for _ in range(rng.randint(1, 5)))
