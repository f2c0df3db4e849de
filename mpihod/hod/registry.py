"""From the job's name for an occupation model to the model."""

from mpihod.cosmology import HaloPopulation
from mpihod.errors import InputError, nearest_name
from mpihod.hod.base import Hod
from mpihod.hod.geach12 import Geach12
from mpihod.hod.leauthaud11 import Leauthaud11
from mpihod.hod.zheng07 import Zheng07
from mpihod.job.hod import CustomHod

BUILT_IN: dict[str, type[Hod]] = {"zheng07": Zheng07, "geach12": Geach12, "leauthaud11": Leauthaud11}


def make_hod(
    choice: str | CustomHod,
    haloes: HaloPopulation,
    log_mstar_min: float | None = None,
    log_mstar_max: float | None = None,
) -> Hod:
    if choice not in BUILT_IN:
        raise InputError(f"model.hod: there is no model {choice!r}. {nearest_name(str(choice), BUILT_IN)}")
    return BUILT_IN[str(choice)](haloes, log_mstar_min, log_mstar_max)
