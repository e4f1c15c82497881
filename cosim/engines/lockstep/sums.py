"""Multiplies out the linear parts of trees, so that each term costs one fused multiply-add."""

from collections import Counter
from collections.abc import Collection, Sequence

from cosim.equations.expression import ONE, ZERO, Node, apply, in_order

Terms = dict[Node, Node]  # The fixed factor of each changing term. That of ONE is the constant.

# A change of rounding in their arguments stays that small. Under a comparison or a root it may not.
_SMOOTH = ("add", "subtract", "negative", "multiply", "divide", "min", "max", "abs", "tanh", "exp")


def collect_terms(
    roots: Sequence[Node], changing: Collection[str], late: Collection[str]
) -> list[Node]:
    """Return equal trees, in which a*(b*x - c*(x - y)) has become (a*b - a*c)*x + (a*c)*y.

    The values of the `late` names arrive last, so they are not made to wait for a division too.
    """
    nodes = in_order(roots, lambda node: node.names.isdisjoint(changing))
    uses = Counter([*roots, *(argument for node in nodes for argument in node.arguments)])
    kept = set(in_order(argument for node in nodes for argument in _delicate(node)))
    terms: dict[Node, Terms] = {}
    new: dict[Node, Node] = {}
    depths: dict[Node, int] = {}

    def opened(node: Node) -> Terms:
        """A long sum that others use too is computed once."""
        return terms[node] if uses[node] == 1 or len(terms[node]) <= 2 else {new[node]: ONE}

    for node in nodes:
        if node.names.isdisjoint(changing):
            terms[node], new[node] = {ONE: node}, node
            continue
        first, last = (node.arguments[0], node.arguments[-1]) if node.arguments else (node, node)
        match node.operation:
            case _ if node in kept or not node.arguments:
                terms[node] = {node: ONE}
            case "add":
                terms[node] = _added(opened(first), opened(last))
            case "subtract":
                terms[node] = _added(opened(first), _scaled(opened(last), -ONE))
            case "negative":
                terms[node] = _scaled(opened(first), -ONE)
            case "multiply" if first.names.isdisjoint(changing):
                terms[node] = _scaled(opened(last), first)
            case "multiply" if last.names.isdisjoint(changing):
                terms[node] = _scaled(opened(first), last)
            case "divide" if last.names.isdisjoint(changing):
                terms[node] = _scaled(opened(first), ONE / last)
            case "divide" if last.names.isdisjoint(late) and not first.names.isdisjoint(late):
                terms[node] = {new[first] * (ONE / last): ONE}
            case _:
                terms[node] = {apply(node.operation, *(new[a] for a in node.arguments)): ONE}
        for part in in_order(terms[node], depths.__contains__):
            depths[part] = max((depths[a] + 1 for a in part.arguments), default=0)
        new[node] = _sum(terms[node], depths)
    return [new[root] for root in roots]


def _delicate(node: Node) -> Sequence[Node]:
    if node.operation in ("divide", "if"):
        return [node.arguments[node.operation == "divide"]]  # The divisor, or the condition.
    return () if node.operation in _SMOOTH else node.arguments


def _signed(factor: Node) -> tuple[bool, Node]:
    if factor.operation == "negative" or factor.value < 0:
        return True, -factor
    return False, factor


def _scaled(terms: Terms, by: Node) -> Terms:
    """The sign stays outermost, so that `_sum` finds factors that differ in nothing else."""
    scaled, (flips, size) = {}, _signed(by)
    for term, factor in terms.items():
        is_negative, own = _signed(factor)
        scaled[term] = -(size * own) if flips != is_negative else size * own
    return scaled


def _added(terms: Terms, others: Terms) -> Terms:
    return terms | {term: terms.get(term, ZERO) + factor for term, factor in others.items()}


def _sum(terms: Terms, depths: dict[Node, int]) -> Node:
    """Terms with one factor share its multiplication. What is ready last is added last."""
    groups: dict[Node, list[tuple[bool, Node]]] = {}
    for term in (term for term in terms if term is not ONE):
        is_negative, size = _signed(terms[term])
        groups.setdefault(size, []).append((is_negative, term))
    total = terms.get(ONE, ZERO)
    for size, group in sorted(groups.items(), key=lambda each: max(depths[t] for _, t in each[1])):
        (leads_negative, inner), *rest = group
        for is_negative, term in rest:
            inner = inner + term if is_negative == leads_negative else inner - term
        if total is ZERO:
            total = (-size if leads_negative else size) * inner
        else:
            total = total - size * inner if leads_negative else total + size * inner
    return total
