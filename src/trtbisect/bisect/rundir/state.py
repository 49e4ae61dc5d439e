"""The keys of run.db's state that describe the run itself. `store/state.py` has the others."""

from trtbisect.bisect.config.identity import Conditions, Identity
from trtbisect.bisect.config.settings import Settings
from trtbisect.store.state import Key

SETTINGS = Key("settings", Settings)
"""Those of the latest command."""
FINISHED = Key("finished", Settings)
"""Those with which the run has come to its end."""
IDENTITY = Key("identity", Identity)
CONDITIONS = Key("conditions", Conditions)
