"""Gets alerts to their receivers.

    queueing/ -> formats/ -> sending/

`notifier` joins them, for the receivers that `settings` and `receivers` name. `trial` skips the queue.
"""
