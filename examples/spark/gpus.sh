#!/bin/sh
# A made-up GPU, so that the example runs on any machine.
echo '{"name": "gpu", "addresses": ["0"]}'
