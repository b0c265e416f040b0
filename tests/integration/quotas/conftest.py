from integration.faults.children import spawn  # noqa: F401
