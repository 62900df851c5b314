"""One router for each resource. A route reads its request, calls one function, and returns."""
