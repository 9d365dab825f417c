"""Mending a model's survey from unlabelled scans, so that a model of any kind can be retrained on it.

traffic.py    thins the scans and places them, by the APs that can still be trusted
coverage.py   what is heard where, in the survey and in the placed scans
evidence.py   the two compared, AP by AP
plan.py       from that evidence, what becomes of each AP
mending.py    the survey with the plan carried out
check.py      whether the retrained model is better, with no labels to tell
"""
