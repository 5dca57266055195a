"""Tables of rows: as arrays, from DataFrames, and from files as people save them."""
