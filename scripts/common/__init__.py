"""What the experiment scripts share: their command line, their store, tables and figures."""
