"""Everything that only a real card and a large machine can tell. docs/gpu.md lists the stages."""
