"""Reduce an OpenCL C program to a form that comments, macros and consistent renaming do not change.

The form has the preprocessed tokens of one kernel and of the declarations that it depends on.
Declared names are numbered, struct members are named by their position, and integer constant
expressions in parentheses are evaluated. Equal forms mean that a compiler sees the same code.
"""

import re
import subprocess
from collections import ChainMap
from collections.abc import Iterator
from itertools import pairwise
from math import prod

_TOKEN = re.compile(
    r'"(?:\\.|[^"\\])*"|\.?\d(?:[eEpP][+-]|[\w.])*|\w+|->|<<=?|>>=?|&&|\|\||\+\+|--|[-+*/%&|^<>=!]=|\S'
)
_BUILTIN_TYPE = re.compile(r"(u?(char|short|int|long)|float|half)\d*|void|bool|size_t")
_QUALIFIERS = {"*", "const", "restrict"}
_ARITHMETIC_OPERATORS = {"+", "-", "*", "/", "%"}
_OPENING_BRACKETS, _CLOSING_BRACKETS = {"(", "[", "{"}, {")", "]", "}"}

Tokens = list[str]


def normalize_source(source: str, entry: str) -> str:
    """Return the normal form of the kernel named `entry`, with one statement per line."""
    command = ["cpp", "-P", "-undef", "-nostdinc", "-w", "-"]
    text = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    text = re.sub(r'"\s+"', "", text)  # Concatenate adjacent string literals.
    declarations = list(_split_declarations(_TOKEN.findall(text)))
    type_names = {_get_declared_names(d)[0] for d in declarations if d[0] == "typedef"}
    declarations, global_names = _select_dependencies(declarations, entry)
    declarations = [_fold_constants(declaration) for declaration in declarations]

    members: dict[str, list[tuple[int, list[int]]]] = {}
    declarations = [_flatten_struct(d, members) if _is_struct(d) else d for d in declarations]
    tokens = []
    for declaration in declarations:
        declaration = _number_members(declaration, members)
        tokens += _number_variables(declaration, global_names, type_names)
    return re.sub(r"([;{}]) ", "\\1\n", " ".join(tokens))


def _split_declarations(tokens: Tokens) -> Iterator[Tokens]:
    start = depth = 0
    for index, token in enumerate(tokens):
        depth += (token in _OPENING_BRACKETS) - (token in _CLOSING_BRACKETS)
        ends_function = token == "}" and tokens[start] not in ("typedef", "enum", "__constant")
        if depth == 0 and (token == ";" or ends_function):
            yield tokens[start : index + 1]
            start = index + 1


def _get_declared_names(declaration: Tokens) -> list[str]:
    if declaration[0] == "typedef":
        return [declaration[-2]]
    if declaration[0] == "enum":
        return [token for token in declaration[1:] if token.isidentifier()]
    depth = 0
    for token, next_token in pairwise(declaration):
        is_name = token.isidentifier() and token != "__attribute__"
        if depth == 0 and is_name and next_token in ("(", "["):
            return [token]
        depth += (token == "(") - (token == ")")
    raise ValueError(f"unsupported declaration: {' '.join(declaration)}")


def _select_dependencies(declarations: list[Tokens], entry: str) -> tuple[list[Tokens], dict]:
    """Return the declarations that `entry` needs in order of first use, and their new names."""
    indices_by_name: dict[str, list[int]] = {}
    for index, declaration in enumerate(declarations):
        for name in _get_declared_names(declaration):
            indices_by_name.setdefault(name, []).append(index)
    global_names = {entry: "kernel"}
    selected_indices = list(indices_by_name[entry])
    for index in selected_indices:  # The list grows during the loop.
        declaration = declarations[index]
        for position, token in enumerate(declaration):
            if token in global_names or token not in indices_by_name:
                continue
            is_function = declarations[indices_by_name[token][0]][0] in ("static", "__kernel")
            if not is_function or declaration[position + 1] == "(":
                global_names[token] = f"g{len(global_names)}"
                selected_indices += [i for i in indices_by_name[token] if i not in selected_indices]
    return [declarations[index] for index in selected_indices], global_names


def _fold_constants(tokens: Tokens) -> Tokens:
    """Evaluate parenthesized integer arithmetic, and drop parentheses around single tokens."""
    result: Tokens = []
    open_positions = []
    for token in tokens:
        if token == "(":
            open_positions.append(len(result))
        elif token == ")":
            start = open_positions.pop()
            inner = result[start + 1 :]
            if len(inner) > 1 and all(t.isdecimal() or t in _ARITHMETIC_OPERATORS for t in inner):
                inner = _evaluate_arithmetic(inner)
                result[start + 1 :] = inner
            is_call = result[start - 1].isidentifier() and result[start - 1] != "return"
            if len(inner) == 1 and inner[0][0].isdigit() and not is_call:
                del result[start]
                continue
        result.append(token)
    return result


def _evaluate_arithmetic(tokens: Tokens) -> Tokens:
    """Return the value if it is not negative and C agrees with Python on it, or else `tokens`."""
    if not re.fullmatch(r"\d+( \S \d+)*", " ".join(tokens)):
        return tokens
    try:
        value = eval("".join(tokens).replace("/", "//"))
    except ZeroDivisionError:
        return tokens
    return [str(value)] if value >= 0 else tokens


def _is_struct(declaration: Tokens) -> bool:
    return declaration[:2] in (["typedef", "struct"], ["typedef", "union"])


def _flatten_struct(declaration: Tokens, members: dict) -> Tokens:
    """List one type per element, and add each member's (position, array shape) to `members`."""
    element_types: Tokens = []
    for statement in " ".join(declaration[3:-3]).split(";")[:-1]:
        type_name, declarators = statement.split(maxsplit=1)
        for declarator in declarators.split(","):
            name, *dimensions = re.findall(r"\w+", declarator)
            shape = [int(dimension) for dimension in dimensions]
            members.setdefault(name, []).append((len(element_types), shape))
            element_types += [type_name] * prod(shape)
    return [*declaration[:2], "<", *element_types, ">", *declaration[-2:]]


def _number_members(tokens: Tokens, members: dict) -> Tokens:
    """Replace each member name, with its constant subscripts, by its position in the struct."""
    result: Tokens = []
    index = 0
    while index < len(tokens):
        token = tokens[index]
        index += 1
        if token in members and result and result[-1] in (".", "->"):
            positions = {position for position, _ in members[token]}
            shape = members[token][0][1]
            while shape and tokens[index] == "[" and tokens[index + 1].isdecimal():
                shape = shape[1:]
                positions = {p + int(tokens[index + 1]) * prod(shape) for p in positions}
                index += 3
            token = "member" + "_".join(map(str, sorted(positions)))
        result.append(token)
    return result


def _number_variables(tokens: Tokens, global_names: dict, type_names: set[str]) -> Tokens:
    """Name each parameter, variable and label by the order of its declaration."""
    if tokens[0] in ("typedef", "enum", "__constant"):
        return [global_names.get(token, token) for token in tokens]
    scope = ChainMap({}, global_names)
    result: Tokens = []
    declaration_depths: list[int] = []  # bracket depths at which a comma starts a declarator
    depth = variable_count = 0
    expects_name = False
    for previous_token, token in pairwise(["", *tokens]):
        name = token
        if token in type_names or _BUILTIN_TYPE.fullmatch(token):
            expects_name = True
        elif token.isidentifier() and token not in _QUALIFIERS and not token.startswith("__"):
            if (expects_name and depth > 0) or previous_token == "goto":
                variable_count += 1
                (scope.maps[-2] if previous_token == "goto" else scope)[token] = (
                    f"v{variable_count}"
                )
                if expects_name and depth not in declaration_depths:
                    declaration_depths.append(depth)
            expects_name = False
        elif token not in _QUALIFIERS and not token.startswith("__"):
            expects_name = token == "," and depth in declaration_depths
            depth += (token in _OPENING_BRACKETS) - (token in _CLOSING_BRACKETS)
            max_depth = depth - 1 if token == ";" else depth
            declaration_depths = [d for d in declaration_depths if d <= max_depth]
            if token in "{}":
                scope = scope.new_child() if token == "{" else scope.parents
        if previous_token not in (".", "->"):
            name = scope.get(token, token)
        result.append(name)
    return result
