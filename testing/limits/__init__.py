"""Tries each documented limit on a real binary, with every Stagger process limited to 2 GiB."""
