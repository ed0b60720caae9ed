"""Training and prediction. `train.train`, `predict.predict` and `Predictor` are the ways in.

A `Task` (tasks/) says what is to be learnt, the `Trainer` (loop/) learns it, and a `Run` (run/)
keeps it.
"""
