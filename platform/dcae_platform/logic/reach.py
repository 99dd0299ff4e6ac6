"""Following names from a few roots to every definition that they can run.

It errs toward too much: a method counts if any code that counts reads an attribute of its name.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from dcae_platform.logic.definitions import Chain, Definition, Module, parse, short_hash

_LOOKUPS = ("globals", "eval", "exec")  # With these, a module can reach any of its own names.

Placed = tuple[Chain, Definition]  # With its module


@dataclass(frozen=True)
class Logic:
    digest: str  # Moving a definition to another module leaves it as it is.
    parts: dict[str, str]  # Each definition's hash, by its dotted name


def reach(files: Mapping[str, bytes], roots: Iterable[Chain], left_out: Collection[str]) -> Logic:
    """`files` holds sources by relative path. `left_out` names modules and definitions to stop at."""
    walk = _Walk(files, left_out)
    for root in roots:
        walk.add(walk.resolve(root))
    return walk.finish()


def module_of(path: str) -> Chain:
    parts = PurePosixPath(path).with_suffix("").parts
    return parts[:-1] if parts[-1] == "__init__" else parts


class _Walk:
    def __init__(self, files: Mapping[str, bytes], left_out: Collection[str]) -> None:
        self._files = {
            module_of(path): (source, PurePosixPath(path).parent.parts) for path, source in files.items()
        }
        self._ours = {module[0] for module in self._files if module}
        self._left_out = {tuple(name.split(".")) for name in left_out}
        self._reached: list[Placed] = []
        self._seen, self._imported, self._attributes = set[Placed](), set[Chain](), set[str]()
        self._unnamed: dict[str, list[Placed]] = defaultdict(list)  # Methods that nothing has named yet

    def add(self, found: Iterable[Placed]) -> None:
        for module, definition in found:
            if (module, definition) not in self._seen and self._counts(
                (*module, *definition.name.split("."))
            ):
                self._seen.add((module, definition))
                self._reached.append((module, definition))

    def finish(self) -> Logic:
        parts, linked = defaultdict[str, list[str]](list), []
        for module, definition in self._reached:  # Which grows meanwhile
            used = [each for chain in definition.references for each in self._look_up(module, chain)]
            self.add(used)
            self._import(module)
            self._add_members(module, definition)
            own = short_hash(repr((definition.digest, self._library_names(module, definition))))
            parts[".".join((*module, definition.name))].append(own)
            linked.append((own, [each.digest for _, each in used]))
        hashes = {name: short_hash(" ".join(each))[:8] for name, each in sorted(parts.items())}
        return Logic(short_hash(repr(sorted(linked))), hashes)

    def resolve(self, chain: Chain, tried: frozenset[Chain] = frozenset()) -> Iterator[Placed]:
        """The definitions that an absolute name stands for. A module stands for all of its own."""
        if chain in tried or not self._counts(chain):
            return
        for length in range(len(chain), 0, -1):
            if (module := chain[:length]) in self._files:
                rests = [chain[length:]] if chain[length:] else [(name,) for name in self._names(module)]
                for rest in rests:
                    yield from self._look_up(module, rest, tried | {chain})
                if chain[length:]:  # Or else its package may also define a name like the module's.
                    return

    def _look_up(
        self, module: Chain, chain: Chain, tried: frozenset[Chain] = frozenset()
    ) -> Iterator[Placed]:
        parsed = self._parsed(module)
        if not self._counts((*module, chain[0])):
            return
        if chain[0] in _LOOKUPS:
            yield from self.resolve(module, tried)
        yield from ((module, definition) for definition in parsed.definitions.get(chain[0], []))
        targets = [(*target, *chain[1:]) for target in parsed.imports.get(chain[0], [])]
        for target in dict.fromkeys(targets + [(*star, *chain) for star in parsed.imports.get("*", [])]):
            yield from self.resolve(target, tried)

    def _import(self, module: Chain) -> None:
        """Add what runs when it is imported: its statements, and what its own decorators get to keep."""
        if module in self._imported or module not in self._files or not self._counts(module):
            return
        self._imported.add(module)
        parsed = self._parsed(module)
        for definition, targets in parsed.effects:
            if not all(chain and self._is_left_out(module, chain) for chain in targets):
                self.add([(module, definition)])
        for definition in (each for named in parsed.definitions.values() for each in named):
            if any(any(self._look_up(module, chain)) for chain in definition.decorators if chain):
                self.add([(module, definition)])
        for target in (module, *(target for targets in parsed.imports.values() for target in targets)):
            for length in range(1, len(target) + 1):
                self._import(target[:length])

    def _add_members(self, module: Chain, definition: Definition) -> None:
        in_library_class = self._derives_from_library(module, definition)
        for member in definition.members:
            name = member.name.rpartition(".")[2]
            if name in self._attributes or member.runs_unnamed(in_library_class=in_library_class):
                self.add([(module, member)])
            else:
                self._unnamed[name].append((module, member))
        for name in definition.attributes - self._attributes:
            self._attributes.add(name)
            self.add(self._unnamed.pop(name, []))

    def _derives_from_library(self, module: Chain, definition: Definition) -> bool:
        for chain in filter(None, definition.bases):
            found = [each for each in self._look_up(module, chain) if each[1] is not definition]
            if not found or any(self._derives_from_library(*each) for each in found):
                return True
        return False

    def _library_names(self, module: Chain, definition: Definition) -> list[Chain]:
        """What its names from outside our files stand for, since `as` can give one any name."""
        imports = self._parsed(module).imports
        roots = {"*", *(chain[0] for chain in definition.references)}
        return sorted(
            {(root, *to) for root in roots for to in imports.get(root, []) if to[0] not in self._ours}
        )

    def _is_left_out(self, module: Chain, chain: Chain) -> bool:
        targets = self._parsed(module).imports.get(chain[0], [])
        return any(not self._counts((*target, *chain[1:])) for target in targets)

    def _counts(self, chain: Chain) -> bool:
        return not any(chain[:length] in self._left_out for length in range(1, len(chain) + 1))

    def _names(self, module: Chain) -> list[str]:
        parsed = self._parsed(module)
        return [*parsed.definitions, *(name for name in parsed.imports if name not in ("", "*"))]

    def _parsed(self, module: Chain) -> Module:
        return parse(*self._files[module])
