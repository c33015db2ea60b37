"""Is the device right? Conformance checks, the bisect, planted faults and pack checks."""
