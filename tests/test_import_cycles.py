"""No module imports itself through others, even lazily or only for type checking."""

from graphlib import TopologicalSorter

import grimp


def test_modules_have_no_import_cycle():
    graph = grimp.build_graph("wilks", cache_dir=None)
    # The top-level package only re-exports the public names.
    modules = graph.modules - {"wilks"}
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    # A cycle raises CycleError, which lists its modules.
    assert set(TopologicalSorter(imports).static_order()) == modules
