"""Train a detector or a classifier.

`api.train` is `darkcl.train`. It and the `darknet` command take the same steps:

1. `setup` reads the data set and the cfg into a `TrainingSetup`, without a device.
2. `trainer.Trainer` queues updates on a device, with the mini-batches of `data`.
3. `loop.run_training_loop` drives the trainer, and calls the `callbacks` that evaluate and save.

`run_directory`, `run_record` and `resume` define the directory that `darkcl.train` writes.
"""
