# These need an environment of their own. `make test-frameworks` names the folder, which overrides this.
collect_ignore = ["extra"]
