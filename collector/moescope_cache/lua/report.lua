-- Hands a batch of events to the collector. With none to take them, the stream stays bounded, and expires.
redis.call('XADD', 'routing_events', 'MAXLEN', '~', 20000, '*', 'batch', ARGV[1])
redis.call('EXPIRE', 'routing_events', 86400)
