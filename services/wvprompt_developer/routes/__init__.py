"""One router for each resource. The pages call these routes too."""
