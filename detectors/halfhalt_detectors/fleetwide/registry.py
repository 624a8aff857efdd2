"""The list of fleet detectors."""

from halfhalt_detectors.breaker.sides import BREAKER
from halfhalt_detectors.fleetwide.across_runs import ACROSS_RUNS
from halfhalt_detectors.fleetwide.blind_budgets import BLIND_BUDGETS
from halfhalt_detectors.fleetwide.shared_budgets import SHARED_BUDGETS
from halfhalt_detectors.fleetwide.usual_length import USUAL_LENGTH

# In the order in which they see an event: budgets may be multiples of the usual length.
FLEET_DETECTORS = (BREAKER, USUAL_LENGTH, SHARED_BUDGETS, BLIND_BUDGETS, ACROSS_RUNS)
