-- Apart from the copy, which could not run again without it.
DROP TABLE IF EXISTS layer_windows;
