"""Which modules import which, counting imports inside functions and under TYPE_CHECKING."""

import ast
import graphlib
from pathlib import Path

import tensor_relay

ROOT = Path(tensor_relay.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[node.level - 1].relative_to(ROOT.parent).parts if node.level else ()
            module = ".".join(filter(None, [*base, node.module]))
            members = (f"{module}.{alias.name}" for alias in node.names)
            yield from (member if member in FILES else module for member in members)


GRAPH = {name: set(imports_of(path)) & FILES.keys() for name, path in FILES.items()}


def test_no_modules_import_each_other_in_a_circle():
    assert "tensor_relay.engine.send.put" in GRAPH["tensor_relay.engine.link"]
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == FILES.keys()


def used_by(package):
    prefix = f"tensor_relay.{package}"
    used = {each for name in GRAPH if name.startswith(prefix) for each in GRAPH[name]}
    return {name.removeprefix("tensor_relay.").partition(".")[0] for name in used}


def test_the_engine_knows_no_ranks_no_service_and_no_channel():
    assert used_by("engine") == {"engine", "errors", "message", "values"}
    assert not {"ranks", "service"} & used_by("channel")


def test_ranks_and_services_know_nothing_of_each_other():
    assert "service" not in used_by("ranks") and "ranks" not in used_by("service")
