"""Starting a project: from templates, or from another tool's files."""
