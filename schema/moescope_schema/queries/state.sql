SELECT name, value FROM store_state FINAL
