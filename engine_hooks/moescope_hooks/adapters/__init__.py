"""One adapter per engine. Each finds the routers and feeds a `Recorder`."""
