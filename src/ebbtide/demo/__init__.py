"""Every kind of pool at work at once, on real processes."""
