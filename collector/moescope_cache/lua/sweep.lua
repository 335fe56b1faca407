return sweep(8)
