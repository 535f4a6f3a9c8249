"""`Dataset.batches`: shuffled batches for a training loop, which can resume anywhere.

order     which row stands at each position
rows      reads a block of consecutive rows, of text or of packed chats
feed      holds the blocks in use, and reads the next ones in the background
batches   deals positions to ranks, and makes the arrays
"""
