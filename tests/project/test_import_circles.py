"""No module is in an import circle, even through a function's import or one for types alone.

`make lint` keeps whole packages out of circles. It does not see one between a package's `__init__` and its modules.
"""

import grimp


def test_no_module_imports_itself_through_others() -> None:
    graph = grimp.build_graph("tokenmill", "tokenmill_worker", cache_dir=None)
    circles = [
        " -> ".join([module, *chain])
        for module in sorted(graph.modules)
        for imported in graph.find_modules_directly_imported_by(module) & graph.find_downstream_modules(module)
        if (chain := graph.find_shortest_chain(imported, module))
    ]
    assert circles == []
