"""An example kind, whose pools have enough workers for the seats that are booked."""
