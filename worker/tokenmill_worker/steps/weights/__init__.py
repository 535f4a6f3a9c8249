"""What `score` and `embed` share: both run a model's weights over every document, and add columns.

step        the plan and the phases: tokenize if the inputs are files, divide, run the weights, write
files       the options with which such a job tokenizes its files
tasks       divides a dataset into tasks of like cost
passages    documents in the model's ids, whichever vocabulary they are stored in
windows     for `embed`: what the model reads of each passage, and the mean of the results
splitting   for `embed --overlong split`: a document for each chunk
"""
