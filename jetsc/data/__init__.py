"""Files, the UCR archive, and the checks that input passes at the boundary. No JAX."""
