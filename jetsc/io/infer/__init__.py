"""Every guess about a source. Each ends in a field of a Schema, or in an Ambiguous error."""
