"""When does recombination beat mutation? MacKay's model, on linear and parity fitness."""

from dimorph.studies.recombination.model import Setting
from dimorph.studies.recombination.outcome import Outcome, compare, run_settings

__all__ = ["Outcome", "Setting", "compare", "run_settings"]
