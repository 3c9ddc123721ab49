"""The parts of the solvers that take every direction from autodiff."""
