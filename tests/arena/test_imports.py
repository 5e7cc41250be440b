import graphlib

import grimp


def test_import_graph_with_package_facades_has_no_cycle():
    """import-linter compares siblings, so it misses a cycle between a package's `__init__` and its own modules."""
    graph = grimp.build_graph("arena", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("arena.game") < order.index("arena")
