"""The machine: devices, threads and random numbers."""
