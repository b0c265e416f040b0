from faults.children import spawn  # noqa: F401
