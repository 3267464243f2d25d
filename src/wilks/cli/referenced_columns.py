"""Which of a file's columns a formula may use, and how, known before the file is read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from wilks.formula.tokens import Token, scan_tokens, unquote
lazy from wilks.formula.operations import CATEGORICAL

type Role = Literal["value", "factor", "key", "text", "label"]
"""How a column is read.

value: by its own type. factor: as levels, which are numbers only if those keep the labels.
key: by its own type, but distinct cells must stay distinct. text: as labels or dates, to be
compared with a string. label: as labels.
"""

_EQUALITIES = ("==", "!=", "%in%")


@dataclass(frozen=True)
class ReferencedColumns:
    """Names that may be columns, and whether a dot asks for all the other columns too.

    The columns in ``computed`` must be numbers, as in log(x), the response or a weight.
    """

    roles: Mapping[str, Role]
    computed: frozenset[str] = frozenset()
    includes_all: bool = False

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self.roles)

    def __contains__(self, name: str) -> bool:
        return self.includes_all or name in self.roles


def find_referenced_columns(
    formula: str, *columns: str | None, labels: Iterable[str] = ()
) -> ReferencedColumns:
    """The names in a formula, with the numeric ``columns`` and the ``labels`` that options name.

    The formula's parser needs the columns, and finding the header needs these names, so this only
    splits the text into tokens. A name that is no column, such as a parameter, does no harm.

    Examples
    --------
    >>> find_referenced_columns("log(y) ~ C(g) + s(`wind speed`, by=h, bs='cr')", "w").roles
    {'w': 'value', 'y': 'value', 'g': 'factor', 'wind speed': 'value', 'h': 'key'}
    """
    padding = [Token("other", "", 0)] * 2
    tokens = [*padding, *scan_tokens(formula), *padding]
    uses = defaultdict[str, set[Role]](set, {name: {"value"} for name in columns if name})
    computed, is_right_side = set(uses), False
    calls: list[str] = []  # the function of each open parenthesis, if it has one
    effect_roles, group_indices = _classify_effects(tokens), _find_group_tokens(tokens)
    for index, token in enumerate(tokens[2:-2], start=2):
        is_right_side |= token.text == "~"
        if token.text == "(":
            calls.append(tokens[index - 1].text * (tokens[index - 1].kind == "name"))
        elif token.text == ")":
            del calls[-1:]
        # A name before these is a function or an option.
        elif token.kind in ("name", "quoted") and tokens[index + 1].text not in ("(", "="):
            name = unquote(token.text) if token.kind == "quoted" else token.text
            role, is_computed = _classify_use(tokens[index - 2 : index + 5])
            is_argument = tokens[index - 1].text in "(," and tokens[index + 1].text in ",)"
            if (is_argument and calls[-1:] == ["strata"]) or index in group_indices:
                role, is_computed = "factor", False
            if index in effect_roles and not calls:
                role, is_computed = effect_roles[index], False
            uses[name].add(role)
            if is_computed and (role == "key" or any(calls) or not is_right_side):
                computed.add(name)
    includes_all = uses.pop(".", None) is not None
    roles = dict.fromkeys(labels, "label") | {name: _merge_roles(uses[name]) for name in uses}
    return ReferencedColumns(roles, frozenset(computed), includes_all)  # type: ignore[arg-type]


def _classify_effects(tokens: list[Token]) -> dict[int, Role]:
    """The role of each token among the fixed effects: a factor, or in brackets a slope."""
    depth, separators = 0, list[int]()
    for index, token in enumerate(tokens):
        depth += (token.text == "(") - (token.text == ")")
        if not depth and (token.text == "~" or (token.text == "|" and separators)):
            separators.append(index)
    # A part that ends at a second '~' names the endogenous variables.
    if [tokens[index].text for index in separators[:3]] not in (["~", "|"], ["~", "|", "|"]):
        return {}
    roles: dict[int, Role] = {}
    for index in range(*[*separators, len(tokens)][1:3]):
        depth += (tokens[index].text == "[") - (tokens[index].text == "]")
        roles[index] = "value" if depth else "factor"
    return roles


def _find_group_tokens(tokens: list[Token]) -> set[int]:
    """The indices of the grouping factors in (x | a/b) and in s(u, g, bs="fs")."""
    indices, starts, is_right_side = set[int](), list[int](), False
    for index, token in enumerate(tokens):
        is_right_side |= token.text == "~"
        if token.text == "(":
            starts.append(index)
        elif token.text == ")" and starts:
            start = starts.pop()
            texts = [each.text for each in tokens[start:index]]
            if "|" in texts and is_right_side and not starts and tokens[start - 1].kind != "name":
                indices.update(range(start + texts.index("|"), index))
            elif tokens[start - 1].text == "s" and {"'fs'", '"fs"'} & {*texts} and "," in texts:
                indices.add(start + texts.index(",") + 1)
    return indices


def _classify_use(window: list[Token]) -> tuple[Role, bool]:
    """The role of the name ``window[2]``, and whether it may be computed with."""
    second_before, before, _, after = (token.text for token in window[:4])
    is_argument = after in (")", ",")
    if is_argument and before == "(" and second_before in (*CATEGORICAL, "re"):
        return "factor", False
    if (before, after) == ("[", "]"):
        return "factor", False
    if is_argument and (second_before, before) == ("by", "="):
        return "key", False
    if after in _EQUALITIES or before in _EQUALITIES:
        operands = window[4:] if after in _EQUALITIES else window[:1]
        operand = next((each for each in operands if each.text not in ("c", "(", "[")), window[2])
        if operand.kind == "string":
            return "text", False
        if operand.text != "0":  # x != 0 is a test of a measurement, in which 0.0 is zero too.
            return "key", True
    return "value", True


def _merge_roles(roles: set[Role]) -> Role:
    if len(roles) == 1:
        return roles.pop()
    return "text" if roles == {"text", "factor"} else "key"
