"""A module's source as its definitions, each with a hash that ignores what cannot change a result."""

import ast
import functools
import hashlib
import symtable
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

Chain = tuple[str, ...]  # A dotted name, in parts

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_MESSAGE_CALLS = ("print", "say", "note", "warn")
_ACCESSORS = ("property", "cached_property")
_DESCRIPTORS = (*_ACCESSORS, "classmethod", "staticmethod")
_UNHASHED_FIELDS = ("annotation", "returns", "type_comment", "ctx", "kind")


@dataclass(frozen=True, eq=False)
class Definition:
    """A function, a method, a constant, a top-level statement, or a class less its methods."""

    name: str
    node: ast.stmt
    members: tuple[Definition, ...] = ()

    @functools.cached_property
    def digest(self) -> str:
        return short_hash(_canonical(self._bare))

    @functools.cached_property
    def references(self) -> list[Chain]:
        """The names from outside itself that it reads, each with the attributes that follow."""
        outer = _outer_names(symtable.symtable(ast.unparse(self._bare), self.name, "exec"))
        inner = {id(node.value) for node in self._nodes if isinstance(node, ast.Attribute)}
        chains = (chain_of(node) for node in self._nodes if id(node) not in inner)
        return list(dict.fromkeys(chain for chain in chains if chain and chain[0] in outer))

    @functools.cached_property
    def attributes(self) -> set[str]:
        """The names that it may look up on any object. A string can be one, through `getattr`."""
        strings = {n.value for n in self._nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
        return strings | {node.attr for node in self._nodes if isinstance(node, ast.Attribute)}

    @property
    def decorators(self) -> list[Chain]:
        return [_root(node) for node in getattr(self.node, "decorator_list", [])]

    @property
    def bases(self) -> list[Chain]:
        return [_root(node) for node in getattr(self.node, "bases", [])]

    def runs_unnamed(self, *, in_library_class: bool) -> bool:
        """Whether Python, a decorator or a library's base class can call it, as PyTorch does `forward`."""
        decorators = {chain[-1] for chain in self.decorators if chain}
        if self.name.endswith("__") or decorators - {*_DESCRIPTORS}:
            return True
        return in_library_class and not decorators & {*_ACCESSORS}

    @functools.cached_property
    def _bare(self) -> ast.stmt:
        return _without_prose(self.node)

    @functools.cached_property
    def _nodes(self) -> list[ast.AST]:
        return list(ast.walk(self._bare))


@dataclass
class Module:
    imports: dict[str, list[Chain]] = field(default_factory=lambda: defaultdict(list))  # "*" is a name too.
    definitions: dict[str, list[Definition]] = field(default_factory=lambda: defaultdict(list))
    # Top-level statements that act on something other than the module's own variables, and what that is
    effects: list[tuple[Definition, list[Chain]]] = field(default_factory=list)


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


@functools.cache
def parse(source: bytes, package: Chain) -> Module:
    """`package` is where its relative imports start."""
    tree, module = ast.parse(source), Module()
    for node in ast.walk(tree):
        for name, target in imported(node, package):
            module.imports[name].append(target)
    statements = [statement for statement in tree.body if not _is_idle(statement)]
    variables = {name for statement in statements for name in _variables(statement)}
    for statement in statements:
        if isinstance(statement, ast.ClassDef):
            methods = [each for each in statement.body if isinstance(each, _FUNCTIONS)]
            statement.body = [each for each in statement.body if each not in methods] or [ast.Pass()]
            members = tuple(Definition(f"{statement.name}.{each.name}", each) for each in methods)
            module.definitions[statement.name].append(Definition(statement.name, statement, members))
        elif isinstance(statement, _FUNCTIONS):
            module.definitions[statement.name].append(Definition(statement.name, statement))
        else:
            targets = list(_targets(statement))
            own = {chain[0] for chain in targets if chain and chain[0] in variables}
            definition = Definition(min(own, default="<top level>"), statement)
            for name in own:
                module.definitions[name].append(definition)
            if others := [chain for chain in targets if not chain or chain[0] not in own]:
                module.effects.append((definition, others))
    return module


def imported(node: ast.AST, package: Chain) -> Iterator[tuple[str, Chain]]:
    """The names that an import binds, and what each stands for."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            parts = tuple(alias.name.split("."))
            yield alias.asname or parts[0], parts if alias.asname else parts[:1]
            yield "", parts  # It runs, though no name stands for it.
    elif isinstance(node, ast.ImportFrom):
        start = package[: len(package) + 1 - node.level] if node.level else ()
        origin = (*start, *filter(None, (node.module or "").split(".")))
        for alias in node.names:
            yield alias.asname or alias.name, origin if alias.name == "*" else (*origin, alias.name)


def chain_of(node: ast.AST) -> Chain:
    """`a.b.c` in parts; empty for any other expression."""
    if isinstance(node, ast.Attribute):
        return (*before, node.attr) if (before := chain_of(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def _root(node: ast.AST) -> Chain:
    """The dotted name that an expression such as `a.b(x)[0].c` starts with."""
    while not chain_of(node) and isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return chain_of(node)


def _is_idle(statement: ast.stmt) -> bool:
    """Imports count through the names that use them, and a worker is never `__main__`."""
    if isinstance(statement, ast.If) and not statement.orelse:
        return ast.unparse(statement.test) == "__name__ == '__main__'"
    return _is_docstring(statement) or isinstance(statement, ast.Import | ast.ImportFrom)


def _variables(statement: ast.stmt) -> Iterator[str]:
    if not isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id
            elif isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
                yield node.name


def _targets(statement: ast.stmt) -> Iterator[Chain]:
    """What a statement assigns to, or calls for its effect. Empty where a loop's variable may be anything."""
    looping = {
        name
        for node in ast.walk(statement)
        if isinstance(node, ast.For)
        for name in _variables_of(node.target)
    }
    for node in ast.walk(statement):
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield (node.name,)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield (node.id,)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            root = _root(node.value)
            yield () if looping & {*root[:1]} else root
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            root = _root(node)
            yield () if looping & {*root[:1]} else root


def _variables_of(target: ast.expr) -> Iterator[str]:
    return (node.id for node in ast.walk(target) if isinstance(node, ast.Name))


def _outer_names(table: symtable.SymbolTable) -> set[str]:
    local = isinstance(table, symtable.Function)
    names = {
        each.get_name() for each in table.get_symbols() if not local or each.is_global() or each.is_imported()
    }
    return names.union(*map(_outer_names, table.get_children()))


def _without_prose(node: ast.stmt) -> ast.stmt:
    """Empty, in place, the docstrings, the messages, and the local variables that only messages read."""

    def read(nodes: list[ast.AST]) -> set[str]:
        return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}

    before = list(ast.walk(node))
    for each in before:
        if isinstance(each, (*_FUNCTIONS, ast.ClassDef)):
            each.body = [part for part in each.body if not _is_docstring(part)] or [ast.Pass()]
        elif isinstance(each, ast.Assert):
            each.msg = None
        elif isinstance(each, ast.Raise) and isinstance(each.exc, ast.Call):
            each.exc = each.exc.func
        elif isinstance(each, ast.Call) and {*chain_of(each.func)[-1:]} & {*_MESSAGE_CALLS}:
            each.args = [argument for argument in each.args if not _is_text(argument)]
    after = list(ast.walk(node))
    shared = {name for n in after if isinstance(n, ast.Global) for name in n.names}
    for_messages = read(before) - read(after) - shared if isinstance(node, _FUNCTIONS) else set()
    for each in (each for each in after if isinstance(each, ast.Assign) and _is_text(each.value)):
        if all(getattr(target, "id", None) in for_messages for target in each.targets):
            each.value = ast.Constant(None)
    return node


def _is_text(node: ast.expr) -> bool:
    if isinstance(node, ast.IfExp):
        return _is_text(node.body)
    if isinstance(node, ast.BinOp):
        return _is_text(node.left)
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _canonical(value: object) -> str:
    """Unlike `ast.dump`, the same under every version of Python."""
    if isinstance(value, list):
        return f"[{','.join(map(_canonical, value))}]"
    if not isinstance(value, ast.AST):
        return repr(value)
    fields = (
        f"{name}={_canonical(part)}"
        for name, part in ast.iter_fields(value)
        if name not in _UNHASHED_FIELDS and part is not None and part != []
    )
    return f"{type(value).__name__}({','.join(fields)})"
