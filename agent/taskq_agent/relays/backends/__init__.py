"""The calls to each kind of scheduler. All of this runs in a worker, as the job's user."""
