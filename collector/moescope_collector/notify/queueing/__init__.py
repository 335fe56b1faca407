"""What each receiver is owed, and the durable record of it."""
