"""What `make test-gpu` checks. With no GPU, the same tests run their CPU twin."""
