"""What each kind of job does. A sync derives the others from what is stored, so any may be lost.

Each function returns the jobs that follow from its work, for the worker to queue.
"""
