"""Fills numba's cache with the engine's loops. The demo runs this on another core while it trains.

After an install, compiling is most of the wait for the first fix.
"""

from radiofix.models.estimator import Training
from radiofix.models.model import fit_model
from radiofix.offline.locating import locate_scans
from radiofix.simulator import grid_survey, office

if __name__ == "__main__":
    survey = grid_survey(office(storeys=1), spacing_m=12, scans=1)
    locate_scans(fit_model(survey, "knn", {}, Training()), survey.scans)
