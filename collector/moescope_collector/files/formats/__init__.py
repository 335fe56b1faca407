"""From the bytes of each kind of file to its named arrays, or to its table of rows."""
