"""No module imports itself by way of others, not even for its types."""

import graphlib

import grimp


def test_there_is_no_circle():
    roots = "halfhalt_protocol", "halfhalt_detectors", "halfhalt", "halfhalt_processor"
    graph = grimp.build_graph(*roots, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100
