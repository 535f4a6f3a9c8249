"""What `score` and `embed` share: both run a model's weights over every document, and add columns.

course   files are tokenized first, and the job's model is held to the one that it began with
job      tasks that are sized by their cost, and the phase that writes their columns
inputs   documents as the model reads them
"""
