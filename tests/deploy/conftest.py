# Those need an engine, which `make test-deploy` starts.
collect_ignore = ["containers"]
