"""The limits on small jobs. Datasets have none of these, since their data never passes through the queue."""

MAX_PAYLOAD_SIZE = 64_000_000
MAX_RESULT_SIZE = 256_000_000
MAX_QUEUED_JOBS = 1_000_000
# For losses or embeddings.
MAX_TOKENS_TO_RUN = 1_000_000

# A worker takes waiting small jobs as one batch until it holds this many, or this many bytes.
BATCH_JOBS = 256
BATCH_SIZE = 4_000_000
# Running the weights is some ten thousand times slower than tokenizing.
WEIGHTS_BATCH_SIZE = 100_000
# A larger job for the weights is a batch by itself, so that it holds up no neighbour and can be stopped alone.
WEIGHTS_SHARED_SIZE = 20_000
# A job for the weights may interrupt one that is this many times its size. Each interrupted job keeps a context in
# memory, so there must be few.
WEIGHTS_CUT_IN_RATIO = 10
# How many of the waiting jobs are looked through for such ones.
CUT_IN_LOOK_AHEAD = 1000

USE_A_DATASET = "Save the documents as JSONL and run a dataset job (`tokenmill tokenize`, `Client.tokenize_dataset`)."
