"""Training and prediction. `train.train` and `predict.predict` are the ways in.

A `Task` (tasks/) says what is to be learnt, the `Trainer` (loop/) learns it, and a `Run` (run/)
keeps it.
"""
