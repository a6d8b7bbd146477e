"""The real controller in a made-up world, under seeded faults. See docs/fault-simulation.md."""
