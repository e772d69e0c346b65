"""What import-linter's contracts cannot say about the source: no cycles and no repeated names."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

SOURCE = Path(__file__).parents[1] / "src/lameduck"


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("lameduck", cache_dir=None)
    imports = {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    # This raises CycleError, which names the modules, if there is no order to import them in.
    assert len(list(TopologicalSorter(imports).static_order())) == len(list(SOURCE.rglob("*.py")))


@pytest.mark.costly
def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(str(path.relative_to(SOURCE)))
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
