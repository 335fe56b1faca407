DROP TABLE IF EXISTS layer_windows;
