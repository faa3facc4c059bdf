"""Array operators that know no model, and the CPU compiler's workarounds."""
